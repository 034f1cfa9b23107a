"""Each engine behind the fastest interfaces that it documents. Runs in the engine's environment."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

Ids = tuple[np.ndarray, np.ndarray]  # All ids, and each text's count.


class Engine(NamedTuple):
    """Only `encode` is timed: not making its input, and not reading its result."""

    prepare: Callable[[pa.Array], Any]
    encode: Callable[[Any], Any]
    flatten: Callable[[Any], Ids]


def tokenbeam(path: str) -> Iterator[Engine]:
    from transforms.tokenizer import load

    def flatten(ids: pa.ListArray) -> Ids:
        return ids.flatten().to_numpy(), ids.value_lengths().to_numpy()

    yield Engine(lambda texts: texts, load(path).encode, flatten)
    yield Engine(pa.Array.to_pylist, load(path).encode, flatten)


def tokenizers(path: str) -> Iterator[Engine]:
    from tokenizers import Tokenizer

    loaded = Tokenizer.from_file(path)
    encode = (
        loaded.compile().encode_batch if hasattr(loaded, "compile") else loaded.encode_batch_fast
    )

    def flatten(encodings: list[Any]) -> Ids:
        lists = [encoding.ids for encoding in encodings]
        return np.fromiter(itertools.chain(*lists), np.int32), np.array(list(map(len, lists)))

    yield Engine(pa.Array.to_pylist, lambda texts: encode(texts, add_special_tokens=False), flatten)


def gigatoken(path: str) -> Iterator[Engine]:
    import awkward
    from gigatoken import Tokenizer

    def flatten(ids: Any) -> Ids:
        return awkward.to_numpy(awkward.flatten(ids)), awkward.to_numpy(awkward.num(ids))

    def engine(prepare: Callable[[pa.Array], Any]) -> Engine:
        loaded = Tokenizer(path)
        return Engine(prepare, lambda texts: loaded.encode_batch(texts, parallel=False), flatten)

    yield engine(_as_bytes)
    yield engine(lambda texts: awkward.Array(texts.to_pylist()))


def nanotoken(path: str) -> Iterator[Engine]:
    from nanotoken import Tokenizer

    loaded = Tokenizer(path)
    yield Engine(
        _as_bytes,
        lambda texts: loaded.encode_batch(texts, add_special_tokens=False, parallel=False),
        lambda ids: (ids.ids, np.diff(ids.offsets)),
    )


def tokie(path: str) -> Iterator[Engine]:
    from tokie import Tokenizer

    loaded = Tokenizer.from_json(path)
    loaded.threads(1)
    yield Engine(
        pa.Array.to_pylist,
        loaded.batch,
        lambda found: (found[0], np.diff(found[1], prepend=np.uint64(0))),
    )


def _as_bytes(texts: pa.Array) -> list[bytes]:
    return texts.cast(pa.binary()).to_pylist()
