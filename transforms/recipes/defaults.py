"""Fills in the options that a job left open, from its other options and from its tokenizer."""

import dataclasses
from typing import Any

from transforms.core.errors import UsageError
from transforms.rows.options import RowOptions
from transforms.tokenizer import Spec

GIVEN, _IMPLIED, _TOKENIZER = "job", "implied by the job", "tokenizer"
_MAX_DEFAULT_STRIDE = 128
FIRST_RUN = "the first run"
"""A job that is resumed keeps the values that have this origin."""


class Defaults:
    """`values` has what it filled in, and `origins` where each setting in force came from."""

    def __init__(self, spec: Spec, options: RowOptions) -> None:
        self.values: dict[str, Any] = {}
        self.origins = {
            field.name: GIVEN
            for field in dataclasses.fields(options)
            if getattr(options, field.name) != field.default
        }
        self.spec, self._job = spec, options
        # A tokenizer.json's own truncation and padding stand, unless the job packs.
        self._standing = {} if options.pack else spec.settings
        self._stated = {
            name: value
            for name, value in (spec.defaults | spec.settings).items()
            if value is not None
        }
        if spec.model_max_length and "max_length" in self._stated:
            self._stated["max_length"] = min(self._stated["max_length"], spec.model_max_length)

    def __getitem__(self, name: str) -> Any:
        return self.values.get(name, getattr(self._job, name))

    def truncation(self, texts: int, keeps_whole: bool, needs_overlap: bool) -> None:
        """Resolve the truncation options.

        Args:
            texts: The number of texts in a row, 1 or 2.
            keeps_whole: Whether packing never splits an example.
            needs_overlap: Whether overflow windows get a positive stride by default.
        """
        job = self._job
        if job.pack and not keeps_whole and job.truncation not in (None, "none"):
            raise UsageError(
                "--pack splits long documents and never cuts them: leave --truncation out."
            )
        self.default("overflow", False)
        if self._standing.get("truncation") or (not job.pack and (job.max_length or job.overflow)):
            if texts == 2 or self._stated.get("truncation") != "only_second":
                self.adopt("truncation")
            self.imply("truncation", "longest_first")
        self.default("truncation", "none")
        truncation = self["truncation"]
        if truncation == "only_second" and texts < 2:
            raise UsageError("--truncation=only_second needs --pair_field.")
        if job.overflow and truncation == "none":
            raise UsageError("--overflow needs a --truncation other than none.")
        if job.stride and not self["overflow"]:
            raise UsageError(
                f"--stride={job.stride} needs --overflow: it is the overlap of overflow rows."
            )
        if truncation != "none" or job.pack:
            self._need_length("--pack" if job.pack else "Truncation")
        if truncation != "none":
            self.adopt("truncation_side")
        if self["overflow"] and needs_overlap and not self._stated.get("stride"):
            self.imply("stride", min(self["max_length"] // 3, _MAX_DEFAULT_STRIDE))
        if self["overflow"]:
            self.adopt("stride")
        self.default("truncation_side", "right")
        self.default("stride", 0)

    def padding(self) -> None:
        if self._standing.get("padding"):
            self.adopt("padding")
        if self._job.pad_to_multiple_of:
            self.imply("padding", "longest")
        self.default("padding", "none")
        if self["padding"] != "none":
            for name in ("padding_side", "pad_to_multiple_of", "pad_token"):
                self.adopt(name)
            self.choose("pad_token", self.spec.roles.get("pad_token"), _TOKENIZER)
            if not self["pad_token"]:
                example = self.spec.roles.get("eos_token")
                raise UsageError(
                    f"Padding needs a pad token, and {self.spec.name} has none. Name one with "
                    f"--pad_token{f', such as {example!r}' if example else ''}."
                )
        if self["padding"] == "max_length":
            self.choose("max_length", self._standing.get("padded_length"), _TOKENIZER)
            self._need_length("--padding=max_length")
        self.default("padding_side", "right")

    def end_token(self, is_needed: bool, preferred_token: str | None = None) -> None:
        job, roles = self._job, self.spec.roles
        if job.end_token and not is_needed:
            raise UsageError(
                "--end_token needs --pack, --end_documents, --output_format=megatron or a recipe "
                "with a prompt."
            )
        if job.no_special_tokens or not is_needed:
            return
        self.choose("end_token", preferred_token, _TOKENIZER)
        self.choose("end_token", roles.get("eos_token") or roles.get("sep_token"), _TOKENIZER)
        if not self["end_token"]:
            raise UsageError(
                f"{self.spec.name} has no EOS or SEP token to end documents with. "
                "Name one with --end_token."
            )

    def adopt_target_template(self) -> None:
        self.choose("target_template", self.spec.target_template, _TOKENIZER)

    def adopt(self, name: str) -> None:
        """Takes the tokenizer's setting."""
        self.choose(name, self._stated.get(name), _TOKENIZER)

    def imply(self, name: str, value: Any) -> None:
        self.choose(name, value, _IMPLIED)

    def default(self, name: str, value: Any) -> None:
        self.choose(name, value, None)

    def _need_length(self, needer: str) -> None:
        self.adopt("max_length")
        if not self["max_length"]:
            raise UsageError(
                f"{needer} needs a length, and {self.spec.name} states none. "
                "Give one with --max_length."
            )

    def choose(self, name: str, value: Any, origin: str | None) -> None:
        if self[name] is None and value is not None:
            self.values[name] = value
            if origin:
                self.origins[name] = origin
