"""Several texts of a record, each in columns of its own, as embedding models take them."""

import dataclasses
import re
from collections.abc import Iterable
from typing import ClassVar

import pyarrow as pa

from transforms.core.errors import UsageError
from transforms.core.options import option
from transforms.recipes.classes import WithLabel
from transforms.recipes.examples import Batch, Examples
from transforms.recipes.recipe import token_columns
from transforms.recipes.trainers import TrainerContext
from transforms.rows.layout import Column, Content, Sequence
from transforms.rows.patterns import Pattern

_FOR_EMBEDDINGS = """\
def inputs(batch, name):  # For one of the named texts, from a list of rows.
    ids = [{"input_ids": row[f"{name}_input_ids"]} for row in batch]
    masks = [{"attention_mask": row[f"{name}_attention_mask"]} for row in batch]
    return tokenizer.pad([a | b for a, b in zip(ids, masks)], return_tensors="pt")"""


@dataclasses.dataclass(frozen=True, kw_only=True)
class NamedTexts(WithLabel):
    name: ClassVar[str] = "named texts"
    required: ClassVar[tuple[str, ...]] = ("named_text",)

    named_text: tuple[str, ...] = option(
        (),
        name,
        "NAME=FIELD, for the columns NAME_input_ids and so on. Repeatable.",
        repeats=True,
        has_pairs=True,
    )

    @property
    def patterns(self) -> list[Pattern]:
        return list(self._named.values())

    def split_key(self, table: pa.Table) -> Iterable[pa.Array]:
        """Without a label, the first text is the query and the others are its answers."""
        patterns = self.patterns if self.label_field else self.patterns[:1]
        return [pattern.fill(table) for pattern in patterns]

    @property
    def sequences(self) -> list[Sequence]:
        return list(map(Sequence, self._named))

    @property
    def offered(self) -> list[Column]:
        own = (token_columns(name, prefix=f"{name}_", role=name) for name in self._named)
        return [*(column for columns in own for column in columns), *self.label_columns]

    def format_trainer(self, context: TrainerContext) -> str:
        return _FOR_EMBEDDINGS

    def encode(self, batch: Batch) -> Examples:
        min_ids, encodings = self.truncation_in(self.frame(batch.tokenizer)).min_ids, {}
        for name, pattern in self._named.items():
            ids = batch.ids(pattern.fill(batch.table), min_ids)
            encodings[name] = self.framed(batch, {Content.IDS: ids})
        return Examples(encodings, self.labels(batch))

    @property
    def _named(self) -> dict[str, Pattern]:
        found = {}
        for given in self.named_text:
            name, _, field = given.partition("=")
            if not ((name := name.strip()).isidentifier() and field):
                raise UsageError(f"--named_text {given!r} is not NAME=FIELD, as in query=question.")
            if "{" not in field and re.search(r",\s*\w+=", field):
                raise UsageError(
                    f"--named_text {given!r} has several texts: repeat the flag for each."
                )
            if name in found:
                raise UsageError(f"--named_text gives the name {name!r} twice.")
            found[name] = Pattern.parse(field, "named_text")
        return found
