"""What any job can ask of its rows. Each recipe adds flags of its own."""

import dataclasses
from typing import Literal, NamedTuple

from transforms.core.errors import UsageError
from transforms.core.options import check, option
from transforms.tokenizer.encoder import Engine

Side = Literal["right", "left"]

_LENGTH, _TOKENS, _PACKING, _ROWS = "truncation and padding", "tokens", "packing", "rows"
_FILTERS = "filters"
_ANY_LENGTH = 2**62


class Limits(NamedTuple):
    """On the tokens in a record's text."""

    least: int = 0
    most: int = _ANY_LENGTH

    @property
    def min_ids(self) -> int:
        """How many of a text's ids show whether it is within them."""
        return self.least if self.most == _ANY_LENGTH else self.most + 1


@dataclasses.dataclass(frozen=True, kw_only=True)
class RowOptions:
    """Each field is also a flag. None leaves the choice to the tokenizer's own settings."""

    max_length: int | None = option(None, _LENGTH, "Tokens in a row. Implies truncation.", 1)
    truncation: Literal["none", "longest_first", "only_first", "only_second"] | None = option(
        None, _LENGTH, "Which text to cut."
    )
    truncation_side: Side | None = option(None, _LENGTH, "Which end to cut.")
    overflow: bool | None = option(
        None, _LENGTH, "Keep what is cut as further rows. Default: only with answers."
    )
    stride: int | None = option(
        None,
        _LENGTH,
        "Tokens by which overflow rows overlap. With answers: max_length / 3, up to 128.",
        0,
    )
    padding: Literal["none", "longest", "max_length"] | None = option(
        None, _LENGTH, "What to pad rows to."
    )
    padding_side: Side | None = option(None, _LENGTH, "Which end to pad.")
    pad_to_multiple_of: int | None = option(None, _LENGTH, "Round the padded length up.", 1)
    pad_token: str | None = option(None, _LENGTH, "The token to pad with.")
    batch_size: int = option(1000, _LENGTH, "Consecutive rows that 'longest' pads alike.", 1)

    no_special_tokens: bool = option(False, _TOKENS, "Put no special tokens round a text.")
    split_special_tokens: bool = option(
        False, _TOKENS, "Read special tokens in text as plain text."
    )
    add_special_tokens: tuple[str, ...] = option(
        (), _TOKENS, "New tokens for the vocabulary. The tokenizer is saved with the dataset."
    )
    template: str | None = option(
        None, _TOKENS, "Special tokens round the text: '{text} </s> <2{lang}>'."
    )
    end_token: str | None = option(
        None,
        _TOKENS,
        "Ends each document. Default: the vocabulary's document terminator, EOS or SEP.",
    )
    as_transformers: bool = option(
        False, _TOKENS, "Give AutoTokenizer's ids, even where the makers' file has others."
    )
    engine: Engine = option("fast", _TOKENS, "Both give the same ids.")

    pack: Literal["concat", "best_fit", "none"] | None = option(
        None, _PACKING, "Put several documents in a row."
    )
    drop_last_row: bool = option(
        False, _PACKING, "Drop a split's last row if it is short, and count it."
    )

    columns: tuple[str, ...] = option(
        (), _ROWS, "The columns to write. Default: what the model takes."
    )
    keep_fields: tuple[str, ...] = option((), _ROWS, "Copied to every row made from the record.")
    validation_fraction: float = option(0.0, _ROWS, "The share of records for validation.", 0)
    split_field: str | None = option(None, _ROWS, "Records with the same value share a split.")
    seed: int = option(0, _ROWS, "Decides the split, the mix and the shuffle.", 0)
    max_shard_tokens: int | None = option(
        None, _ROWS, "The most tokens in a shard, padding included.", 1
    )

    where: str | None = option(None, _FILTERS, "A SQL condition on the record's fields.")
    min_text_tokens: int | None = option(None, _FILTERS, "Leave out records that are shorter.", 0)
    max_text_tokens: int | None = option(
        None, _FILTERS, "Leave out records that are longer, before truncation.", 1
    )

    def __post_init__(self) -> None:
        check(self)
        if self.pack == "none":
            object.__setattr__(self, "pack", None)
        if self.limits.least > self.limits.most:
            raise UsageError(
                f"--min_text_tokens={self.min_text_tokens} is above "
                f"--max_text_tokens={self.max_text_tokens}, so no record would be left."
            )
        self.needs("drop_last_row", "pack")
        self.needs("split_field", "validation_fraction")
        self.excludes("pack", "keep_fields", "overflow", "stride")
        self.excludes("no_special_tokens", "template", "end_token")
        if not self.validation_fraction < 1:
            raise UsageError(
                f"--validation_fraction must be below 1, not {self.validation_fraction}."
            )
        for name, most in {"max_length": 2**30, "seed": 2**63}.items():
            if (getattr(self, name) or 0) > most:
                raise UsageError(f"--{name} must be at most {most}, not {getattr(self, name)}.")

    @property
    def limits(self) -> Limits:
        return Limits(self.min_text_tokens or 0, self.max_text_tokens or _ANY_LENGTH)

    def needs(self, flag: str, other: str) -> None:
        if getattr(self, flag) and not getattr(self, other):
            raise UsageError(f"--{flag} needs --{other}.")

    def excludes(self, flag: str, *others: str) -> None:
        for other in others:
            if getattr(self, flag) and getattr(self, other):
                raise cannot_combine(flag, other)


def cannot_combine(flag: str, other: str) -> UsageError:
    return UsageError(f"--{flag} cannot be combined with --{other}. Leave one out.")
