"""Beam PTransforms that turn text into training-ready shards.

    pipeline | ReadText("corpus/") | Tokenize("openai-community/gpt2") | WriteShards("out/")

They are imported on first use, so that `transforms.tokenizer` works without Beam's start-up time.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from transforms.encoding.elements import Block, Shard
    from transforms.read_text import ReadText
    from transforms.tokenize import Tokenize
    from transforms.write_shards import WriteShards

__all__ = ["Block", "ReadText", "Shard", "Tokenize", "WriteShards"]

_MODULES = {
    "Block": "encoding.elements",
    "Shard": "encoding.elements",
    "ReadText": "read_text",
    "Tokenize": "tokenize",
    "WriteShards": "write_shards",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
