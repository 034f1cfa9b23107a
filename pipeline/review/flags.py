"""The arguments that these commands have in common."""

from pipeline.options import Parser


def dataset_parser(command: str, description: str | None) -> Parser:
    parser = Parser(prog=f"python -m pipeline {command}", description=description)
    parser.add_argument("output", help="The folder that a job wrote.")
    return parser


def add_count(parser: Parser, flag: str, help: str) -> None:
    """How many rows or blocks to look at."""
    parser.add_argument(flag, type=count, default=3, metavar="N", help=f"{help} Default: 3.")


def count(text: str) -> int:
    if int(text) < 0:
        raise ValueError(text)
    return int(text)
