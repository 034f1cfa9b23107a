"""A job through another interface than the command: `run` or `transforms`, then its flags."""

import json
import sys
from typing import Any


def run(**options: Any) -> None:
    import tokenbeam

    tokenbeam.run(**options)


def transforms(
    input: list[str],
    tokenizer: str,
    output: str,
    direct_num_workers: int,
    output_format: Any = "parquet",
    shuffle: bool = False,
    as_strings: bool = False,
    **options: Any,
) -> None:
    """In a user's own pipeline, on Beam's runner."""
    import apache_beam as beam
    from apache_beam.options.pipeline_options import PipelineOptions

    from transforms import ReadText, Tokenize, WriteShards

    threads = PipelineOptions(
        [], direct_running_mode="multi_threading", direct_num_workers=direct_num_workers
    )
    tokenize = Tokenize(tokenizer, **options)
    with beam.Pipeline("FnApiRunner", threads) as pipeline:
        strings = beam.io.ReadFromText(input[0]) | beam.Map(lambda line: json.loads(line)["text"])
        source = strings if as_strings else ReadText(input, tokenize.fields)
        pipeline | source | tokenize | WriteShards(output, output_format, shuffle=shuffle)


def keywords(flags: list[str]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, _, value in (flag.removeprefix("--").partition("=") for flag in flags):
        if name in ("input", "named_text", "decontaminate"):
            found.setdefault(name, []).append(value)
        else:
            found[name] = json.loads(value) if value[:1].isdigit() else value or True
    return found


if __name__ == "__main__":
    {"run": run, "transforms": transforms}[sys.argv[1]](**keywords(sys.argv[2:]))
