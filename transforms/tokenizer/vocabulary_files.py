"""Finds the files that hold a config's vocabulary, by the names that its class gives them."""

from pathlib import Path
from typing import Any

from transforms.core.errors import UsageError
from transforms.tokenizer import files, standalone
from transforms.tokenizer.transformers_library import import_transformers

_VOCABULARY_KEYS = ("vocab_file", "merges_file")
_USUAL_NAMES = {"definition": files.DEFINITION, "tekken": files.TEKKEN}


def has_own_class(folder: Path) -> bool:
    """Whether the folder's `config.json` is that of a model with a tokenizer class of its own."""
    name = _class_name({}, folder)
    return name not in (None, "TokenizersBackend", "MistralCommonBackend", "LlamaTokenizer")


def names_for(config: dict[str, Any], folder: Path) -> dict[str, str]:
    """The names under which the config's class looks for its vocabulary."""
    auto = import_transformers().models.auto.tokenization_auto
    usual = {"vocab_file": "vocab.txt", "json": "vocab.json", "merges_file": "merges.txt"}
    name = str(_class_name(config, folder)).replace("MistralCommon", "Tokenizers")
    return getattr(auto.tokenizer_class_from_name(name), "vocab_files_names", usual)


def in_folder(names: dict[str, str], folder: Path) -> dict[str, Path]:
    usual = (files.DEFINITION, files.TEKKEN, *names.values())
    if found := {file: folder / file for file in usual if (folder / file).is_file()}:
        return found
    if tekken := files.tekken_in(folder):
        return {files.TEKKEN: tekken}
    return {_model_name(names): model} if (model := files.model_in(folder)) else {}


def given(name: str, names: dict[str, str], vocab: Path) -> dict[str, Path]:
    """The files that `--vocab` supplies, by the names that the config's class gives them."""
    wanted = [names[key] for key in _VOCABULARY_KEYS if key in names]
    if vocab.is_dir():
        usual = [vocab / file for file in wanted[:1] if (vocab / file).is_file()]
        if not (found := usual[0] if usual else files.whole_tokenizer_in(vocab)):
            either = " or ".join([*wanted[:1], files.DEFINITION])
            raise UsageError(f"--vocab {vocab} has no {either}, which {name} needs.")
        vocab = found
    match kind := files.kind(vocab):
        case "definition" | "tekken":
            return {_USUAL_NAMES[kind]: vocab}
        case "sentencepiece" | "tiktoken":
            return {_model_name(names): vocab}
    chosen = {file: vocab.parent / file for file in wanted[1:]} | dict.fromkeys(wanted[:1], vocab)
    if missing := [path for path in chosen.values() if not path.is_file()]:
        raise UsageError(f"{name} needs {missing[0].name} beside {vocab}.")
    return chosen


def of_makers(chosen: dict[str, Path], vocab: Path | None) -> list[Path]:
    """The files that say more than transformers takes from them."""
    if whole := [chosen[file] for file in _USUAL_NAMES.values() if file in chosen]:
        return whole
    if models := [path for file, path in chosen.items() if file.endswith(".model")]:
        return models[:1]
    return [vocab / files.DEFINITION] if vocab and (vocab / files.DEFINITION).is_file() else []


def why_loading_failed(
    name: str, config: dict[str, Any], names: dict[str, str], chosen: dict[str, Path]
) -> UsageError | None:
    """Why transformers failed, where its own message would mislead."""
    if "AutoTokenizer" in (config.get("auto_map") or ()):
        return UsageError(
            f"{name} needs remote code, which tokenbeam does not run. If it has a "
            f"{files.DEFINITION}, give that file as --tokenizer."
        )
    if not chosen:
        return none_found(name, names)
    try:
        for file, path in chosen.items():
            if file in _USUAL_NAMES.values():
                standalone.read(path)
            elif file.endswith(".model") and files.kind(path) != "tiktoken":
                standalone.read_sentencepiece(path)
    except UsageError as error:
        return error
    missing = [names[key] for key in _VOCABULARY_KEYS if key in names and names[key] not in chosen]
    if missing and files.DEFINITION not in chosen:
        return UsageError(f"{name} needs {missing[0]}.")
    return None


def none_found(name: str, names: dict[str, str]) -> UsageError:
    wanted = " or ".join(dict.fromkeys([files.DEFINITION, *names.values()]))
    return UsageError(
        f"{name} has no vocabulary ({wanted}), so every token would be unknown. "
        "Name a file, folder or hub id that has it with --vocab."
    )


def _class_name(config: dict[str, Any], folder: Path) -> str | None:
    auto = import_transformers().models.auto.tokenization_auto
    path = folder / files.MODEL_CONFIG
    model = files.read_json(path) if path.is_file() else {}
    implied = auto.TOKENIZER_MAPPING_NAMES.get(str(model.get("model_type")))
    name = config.get("tokenizer_class") or model.get("tokenizer_class") or implied
    return str(name).removesuffix("Fast") if name else None


def _model_name(names: dict[str, str]) -> str:
    return next((file for file in names.values() if file.endswith(".model")), files.MODEL)
