"""Works out what `--tokenizer` and `--vocab` name, and resolves them once to a spec."""

import dataclasses
import importlib.metadata
import os
from pathlib import Path

import xxhash

from transforms.core import user_cache
from transforms.core.errors import UsageError
from transforms.tokenizer import departures, files, hub, pretrained, reference, standalone
from transforms.tokenizer.spec import Spec
from transforms.tokenizer.transformers_library import quietly
from transforms.tokenizer.vocabulary_files import has_own_class

Source = str | os.PathLike[str]


def resolve(
    tokenizer: Source, vocab: Source | None = None, *, as_transformers: bool = False
) -> Spec:
    """The spec of a hub id, folder or file. A second call with the same files is quick.

    With `as_transformers` the ids are `AutoTokenizer`'s, even where the makers' file has others.
    """
    name = os.fspath(tokenizer)
    try:
        path, snapshot = _locate("--tokenizer", name)
        vocab_path, vocab_snapshot = _locate("--vocab", os.fspath(vocab)) if vocab else (None, None)
        request = pretrained.Request(name, path, snapshot, vocab_path, as_transformers)
        key = (
            reference.VERSION,
            [importlib.metadata.version(each) for each in ("transformers", "sentencepiece")],
            snapshot and snapshot.repository,
            as_transformers,
            [(each.is_dir(), _digests(each)) for each in (path, vocab_path) if each],
        )
        spec = user_cache.remembered(key, lambda: _build(request))
    except OSError as error:
        raise UsageError(f"Cannot read the tokenizer {name}: {error}") from error
    used = snapshot or vocab_snapshot
    return dataclasses.replace(spec, name=name, revision=used.commit if used else None)


def _locate(flag: str, name: str) -> tuple[Path, hub.Snapshot | None]:
    path = Path(name).expanduser()
    if path.exists():
        return path, None
    snapshot = hub.download(flag, name)
    return snapshot.folder, snapshot


@quietly()
def _build(request: pretrained.Request) -> Spec:
    path = request.path
    if path.is_file():
        return _from_file(request, path)
    if (path / files.CONFIG).is_file():
        if files.kind(path / files.CONFIG) == "definition":
            return _from_file(request, path / files.CONFIG)
        return pretrained.resolve(request, path / files.CONFIG)
    whole, has_model_config = files.whole_tokenizer_in(path), (path / files.MODEL_CONFIG).is_file()
    is_definition = (path / files.DEFINITION).is_file()
    if not whole and not has_model_config:
        raise _says_too_little(request.name)
    if whole and request.vocab and (is_definition or not has_model_config):
        return _from_file(request, whole)
    if (
        not whole
        or request.vocab
        or request.as_transformers
        or (request.snapshot and is_definition)
    ):
        return pretrained.resolve(request, None)
    return _from_folder_without_config(request, whole)


def _from_file(request: pretrained.Request, path: Path) -> Spec:
    kind = files.kind(path)
    if kind == "config":
        return pretrained.resolve(request, path)
    if kind is None:
        raise _says_too_little(request.name)
    if request.vocab:
        raise UsageError(f"{path} has a vocabulary of its own: leave --vocab out.")
    if request.as_transformers:
        raise UsageError(
            f"AutoTokenizer cannot load a single file such as {path}. Leave --as_transformers "
            "out, or give the folder."
        )
    return standalone.resolve(request.name, path)


def _from_folder_without_config(request: pretrained.Request, file: Path) -> Spec:
    own = _from_file(request, file)
    try:
        theirs = pretrained.resolve(request._replace(as_transformers=True), None)
    except UsageError:
        return own
    # The class that `config.json` implies may know more, as XLM-R's knows to shift every id.
    if files.kind(file) == "sentencepiece" and has_own_class(request.path):
        return pretrained.resolve(request, None)
    if shown := departures.example(own, theirs):
        said = departures.sentence(file, "reads it in another way", shown)
        return dataclasses.replace(own, departures=(said,))
    return own


def _says_too_little(name: str) -> UsageError:
    return UsageError(
        f"--tokenizer {name} gives neither a {files.CONFIG} nor a whole tokenizer: a "
        f"{files.DEFINITION}, a SentencePiece model or a {files.TEKKEN}. A vocab.txt or vocab.json "
        "does not say how text is cased and split, so give the model's config as --tokenizer and "
        "the vocabulary as --vocab."
    )


def _digests(path: Path) -> list[tuple[str, str]]:
    """The content of a file or folder, and of whatever beside it transformers might read."""
    folder = path if path.is_dir() else path.parent
    others = sorted({file for pattern in files.NAMES for file in folder.glob(pattern)})
    found = [file for file in [path, *others] if file.is_file()]
    return [(file.name, xxhash.xxh3_128_hexdigest(file.read_bytes())) for file in found]
