"""Config to spec, and text to ids.

>>> tokenizer = load("google-bert/bert-base-cased")
>>> tokenizer.encode(["Hello world"]).to_pylist()
[[8667, 1362]]
"""

import dataclasses

from transforms.tokenizer.encoder import Engine, Tokenizer
from transforms.tokenizer.sources import Source, resolve
from transforms.tokenizer.spec import Spec

__all__ = ["Spec", "Tokenizer", "load", "resolve"]


def load(
    tokenizer: Source,
    vocab: Source | None = None,
    *,
    engine: Engine = "fast",
    split_special_tokens: bool = False,
    as_transformers: bool = False,
) -> Tokenizer:
    """Loads a hub id, a folder or a file. `vocab` serves a config that has no vocabulary."""
    spec = resolve(tokenizer, vocab, as_transformers=as_transformers)
    if split_special_tokens:
        spec = dataclasses.replace(spec, split_special_tokens=True)
    return Tokenizer(spec, engine)
