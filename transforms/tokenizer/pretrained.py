"""A tokenizer with a config: what transformers' `AutoTokenizer` builds, corrected by `makers`."""

import json
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from transforms.core.errors import UsageError
from transforms.tokenizer import (
    files,
    makers,
    model_config,
    ranks,
    sentence_piece,
    vocabulary_files,
)
from transforms.tokenizer.describe import check_ids, describe, token_ids
from transforms.tokenizer.hub import Snapshot
from transforms.tokenizer.spec import Spec
from transforms.tokenizer.steps import normalizer_steps
from transforms.tokenizer.target_mode import find_target_template, select_input_mode
from transforms.tokenizer.transformers_library import import_transformers

_CASED_SHARE = 0.02  # Of the words. An uncased vocabulary has a few odd capitals.
_ADDED, _SPECIAL = "added_tokens.json", "special_tokens_map.json"
_COMPANIONS = (files.MODEL_CONFIG, files.SENTENCE_CONFIG, _ADDED, _SPECIAL, "chat_template.jinja")


class Request(NamedTuple):
    """`path` is what `name` stands for on this disk: for a hub id, the folder of `snapshot`."""

    name: str
    path: Path
    snapshot: Snapshot | None
    vocab: Path | None
    as_transformers: bool


def resolve(request: Request, config_file: Path | None) -> Spec:
    beside = config_file.parent if config_file else request.path
    config = files.read_json(config_file) if config_file else {}
    names = vocabulary_files.names_for(config, beside)
    if request.vocab:
        chosen = vocabulary_files.given(request.name, names, request.vocab)
    else:
        chosen = vocabulary_files.in_folder(names, beside)
    for path in [chosen[files.DEFINITION]] if files.DEFINITION in chosen else chosen.values():
        files.refuse_pointer(path)
    companions = {file: beside / file for file in _COMPANIONS if (beside / file).is_file()}
    companions |= {str(path.relative_to(beside)): path for path in beside.glob(files.TEMPLATES)}
    others = {
        file: files.read_json(path) for file, path in companions.items() if file.endswith(".json")
    }

    try:
        tokenizer = _load(request, config if config_file else None, chosen | companions)
    except UsageError as error:
        raise (
            vocabulary_files.why_loading_failed(request.name, config, names, chosen) or error
        ) from None
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise UsageError(
            f"{request.name} is a {type(tokenizer).__name__}, which transformers runs without the "
            f"tokenizers library. Use a tokenizer that has a {files.DEFINITION}."
        )
    wanted = (files.DEFINITION, files.TEKKEN, *tokenizer.vocab_files_names.values())
    if not any(file in wanted or file.endswith(".model") for file in chosen):
        raise vocabulary_files.none_found(request.name, tokenizer.vocab_files_names)
    select_input_mode(tokenizer)
    built = json.loads(tokenizer.backend_tokenizer.to_str())
    saved = files.read_json(chosen[files.DEFINITION]) if files.DEFINITION in chosen else {}
    declared = [*files.declared_ids(config), *others.get(_ADDED, {}).items()]

    def spec_of(definition: dict[str, Any]) -> Spec:
        return _describe(request.name, definition, declared, tokenizer, others)

    if not (config_file or request.as_transformers):
        _refuse_guessed_case(request.name, built)
    if request.as_transformers or built["model"]["type"] != "BPE":
        declared += files.declared_ids(saved)
        return spec_of(built)
    named = set(_strings([config, others.get(_SPECIAL), list(others.get(_ADDED, {}))]))
    stated = makers.Config(config, named, borrows=bool(request.vocab))
    spec = makers.restore(built, vocabulary_files.of_makers(chosen, request.vocab), stated, spec_of)
    check_ids(request.name, spec.definition.parsed(), declared + files.declared_ids(saved))
    return spec


def _refuse_guessed_case(name: str, built: dict[str, Any]) -> None:
    """Without a config, BERT's class lower-cases, whatever its vocabulary."""
    if any(step.get("lowercase") for step in normalizer_steps(built)):
        words = [token for token in token_ids(built) if token.isalpha()]
        if sum(map(str.istitle, words)) > len(words) * _CASED_SHARE:
            raise UsageError(
                f"{name} has a cased vocabulary and no {files.CONFIG}, so transformers would "
                f'lower-case all text. Add that file, with {{"do_lower_case": false}}.'
            )


def _load(request: Request, config: dict[str, Any] | None, layout: dict[str, Path]) -> Any:
    """`layout` holds the files by the names that transformers looks for."""
    transformers, snapshot = import_transformers(), request.snapshot
    sentence_piece.import_schema()
    # What else is installed must not decide the ids, as mistral-common would.
    settings: dict[str, Any] = {"trust_remote_code": False, "mistral_format": False}
    with tempfile.TemporaryDirectory() as scratch:
        source = scratch
        is_tekken = files.TEKKEN in layout and files.DEFINITION not in layout
        is_whole = snapshot and all(path == snapshot.folder / file for file, path in layout.items())
        if snapshot and is_whole and not is_tekken:
            # transformers knows some repositories by name.
            source, settings["revision"] = snapshot.repository, snapshot.commit
        else:
            if config is not None:
                Path(scratch, files.CONFIG).write_text(json.dumps(config))
            for file, path in layout.items():
                Path(scratch, file).parent.mkdir(exist_ok=True)
                shutil.copyfile(path, Path(scratch, file))
            if is_tekken:  # Without the list, transformers would need mistral-common.
                listed = ranks.read_tekken(layout[files.TEKKEN])
                Path(scratch, files.TEKKEN).write_text(json.dumps(listed))
        try:
            return transformers.AutoTokenizer.from_pretrained(source, **settings)
        except Exception as error:  # Each of its converters fails in a way of its own.
            reason = " ".join(str(error).replace(scratch, request.name).split())
            raise UsageError(
                f"transformers cannot load the tokenizer {request.name}: {reason}"
            ) from error


def _strings(content: Any) -> Iterator[str]:
    if isinstance(content, str):
        yield content
    elif isinstance(content, dict | list):
        for item in content.values() if isinstance(content, dict) else content:
            yield from _strings(item)


def _describe(
    name: str,
    definition: dict[str, Any],
    declared: list[tuple[str, int]],
    tokenizer: Any,
    companion_files: dict[str, Any],
) -> Spec:
    if not isinstance(tokenizer.model_max_length, int | float):
        raise UsageError(f"The model_max_length of {name} is not a number.")
    ids, roles = token_ids(definition), tokenizer.special_tokens_map
    templates = _chat_templates(tokenizer)
    model_settings = companion_files.get(files.MODEL_CONFIG, {})
    sentence_settings = companion_files.get(files.SENTENCE_CONFIG, {})
    return describe(
        name,
        definition,
        declared,
        roles={role: str(token) for role, token in roles.items() if str(token) in ids},
        uses_type_ids="token_type_ids" in tokenizer.model_input_names,
        defaults=_defaults(tokenizer),
        chat_template=templates.pop("default", None),
        chat_templates=templates,
        sanitizes_chat=bool(tokenizer.sanitize_control_tokens),
        split_special_tokens=bool(tokenizer.split_special_tokens),
        target_template=find_target_template(tokenizer),
        first_position_id=model_config.get_first_position_id(tokenizer, model_settings),
        model_max_length=model_config.get_model_max_length(
            tokenizer, model_settings, sentence_settings
        ),
    )


def _defaults(tokenizer: Any) -> dict[str, Any]:
    stated = tokenizer.init_kwargs
    return {
        "max_length": stated.get("max_length") or model_config.get_tokenizer_max_length(tokenizer),
        "truncation": stated.get("truncation_strategy"),
        "stride": stated.get("stride"),
        "truncation_side": tokenizer.truncation_side,
        "padding_side": tokenizer.padding_side,
        "pad_to_multiple_of": stated.get("pad_to_multiple_of"),
        "pad_type_id": stated.get("pad_token_type_id"),
    }


def _chat_templates(tokenizer: Any) -> dict[str, str]:
    found = tokenizer.chat_template
    return dict(found) if isinstance(found, dict) else {"default": found}
