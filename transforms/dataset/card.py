"""The dataset card: a `README.md` that tells the hub, `datasets` and people what the shards are.

Whatever comes from the data or from a flag stands as JSON in a code block, where it is only text.
Its last line holds a hash of the rest, so that the text of an edited card is never replaced.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

import xxhash

from transforms.core.options import options_of
from transforms.dataset import front_matter, source_totals
from transforms.encoding import paths
from transforms.encoding.sources import Selection, Share
from transforms.inputs import named_splits
from transforms.recipes import RECIPES, stored_recipe
from transforms.recipes.settings import Settings
from transforms.rows.layout import Content, Layout
from transforms.rows.splits import TRAIN, VALIDATION
from transforms.state.store import StateStore
from transforms.storage import Location

_MEGATRON_SPLITS = {TRAIN: "train", VALIDATION: "valid", "test": "test"}
_LIBRARIES = ("datasets", "itertools", "torch", "transformers", "trl")
_SHOWN_NOTES = 20
_MAX_LISTED_SHARDS = 200
_MARKER_PATH = f"{paths.STATE}/card"  # An empty file, which shows that the README began as a card.
_CARD_TRACES = re.compile(rb"description: Shards [0-9a-f]{32}|<!-- tokenbeam replaces this card")
_RESIZE = """\
if len(tokenizer) > len(model.get_input_embeddings().weight):  # The job added tokens.
    model.resize_token_embeddings(len(tokenizer))
"""
_LONG_DATA_PATH = """\
```python
import os, tokenbeam

for shard in tokenbeam.open(".").shards_of("train"):
    print(shard["tokens"], os.path.abspath(shard["path"].removesuffix(".bin")))
```"""

Manifest = dict[str, Any]


def write_card(store: StateStore, manifest: Manifest, row_settings: Settings | None) -> None:
    """Write the card. In one that the user has edited, update only the list of data files."""
    root = store.root
    sections = list(_sections(manifest, row_settings))
    if not _has_user_text(root):
        if not (root / _MARKER_PATH).is_file():
            store.write_file(_MARKER_PATH, b"")
        text = "\n\n".join(sections) + "\n\n"
        store.write_fenced(paths.CARD, _signed(text.encode()), is_durable=False)
    elif _began_as_card(root):
        text = (root / paths.CARD).read().decode(errors="surrogateescape")
        updated_text = front_matter.update_default_config(text, sections[0])
        if updated_text != text:
            store.write_fenced(paths.CARD, updated_text.encode(errors="surrogateescape"))


def list_notes(root: Location) -> list[str]:
    if not _has_user_text(root):
        return []
    if _began_as_card(root):
        return [f"{paths.CARD} was edited, so only its front matter is updated."]
    return [f"{paths.CARD} was not written by tokenbeam, so it is left. Delete it to get a card."]


def is_unedited(file: Location) -> bool:
    data = file.read() if file.is_file() else b""
    return data == _signed(data.rpartition(b"<!--")[0])


def _began_as_card(root: Location) -> bool:
    """Return True if the README began as our card. Release 0.2.0 wrote no marker file."""
    return (root / _MARKER_PATH).is_file() or bool(_CARD_TRACES.search((root / paths.CARD).read()))


def _has_user_text(root: Location) -> bool:
    """Return False for a missing or unedited README, or for one that a power cut left empty."""
    return bool((root / paths.CARD).get_file_info().size) and not is_unedited(root / paths.CARD)


def _signed(text: bytes) -> bytes:
    digest = xxhash.xxh3_64_hexdigest(text)
    return text + f"<!-- tokenbeam replaces this card unless it is edited: {digest} -->\n".encode()


def _sections(manifest: Manifest, row_settings: Settings | None) -> Iterator[str]:
    settings, counts = manifest["settings"], manifest["counts"]
    recipe, kind = stored_recipe(settings), settings["output_format"]
    splits = [split for split, totals in manifest["splits"].items() if totals["rows"]]
    yield _front_matter([] if kind == "megatron" else splits, kind, manifest)
    yield "# Tokenized dataset"
    yield (
        f"Token ids in {kind.title()} shards, made by tokenbeam's *{recipe.name}* recipe. "
        f"Of {counts['records_read']:,} records, {counts['records_used']:,} were used, "
        f"{counts['records_rejected']:,} rejected, {counts['records_blank']:,} blank and "
        f"{counts['records_filtered']:,} filtered. "
        f"{counts['truncated_rows']:,} rows were truncated, and {counts['dropped_rows']:,} dropped."
    )
    rows = (
        f"| `{split}` | {own['rows']:,} | {own['tokens']:,} | {own['shards']:,} |"
        for split, own in manifest["splits"].items()
    )
    yield "\n".join(["| Split | Rows | Tokens | Shards |", "|---|--:|--:|--:|", *rows])
    if source_totals.is_worth_showing(manifest) or (manifest["filtered"] and manifest["sources"]):
        yield "## Sources"
        yield from _sources(manifest["sources"])
    if splits and row_settings:
        yield "## Training"
        is_megatron = kind == "megatron"
        yield from (
            _for_megatron(manifest) if is_megatron else _for_python(manifest, row_settings, splits)
        )
    if (layout := manifest["layout"]) and kind != "megatron":
        columns = {column["name"]: column["type"] for column in layout["columns"]}
        yield "## Columns"
        yield _as_text(columns | dict.fromkeys(layout["kept"], "as in the input"))
        if classes := {each["name"]: each["names"] for each in layout["columns"] if each["names"]}:
            yield "The classes, from 0 on:"
            yield _as_text(classes)
    own = {name for source in manifest["sources"] for name in source["settings"]}
    shared = {name: value for name, value in _given(settings).items() if name not in own}
    yield "## Settings"
    yield _as_text({"tokenizer": manifest["tokenizer"]} | shared)
    if manifest["notes"]:
        yield "## Notes"
        yield _as_text(dict(enumerate(manifest["notes"][:_SHOWN_NOTES], 1)))
    yield f"`{paths.MANIFEST}` has every count and setting, and each file's checksum."


def _front_matter(splits: list[str], extension: str, manifest: Manifest) -> str:
    """`datasets` keys its cache on this, not on the files. So this changes whenever they do."""
    hashed = [manifest.get("pages", {"sha256": ""}), *manifest.get("latest", manifest)["shards"]]
    digest = xxhash.xxh3_128_hexdigest("".join(each["sha256"] for each in hashed).encode())
    lines = ["---", "tags:", "- tokenbeam"]
    if splits:
        lines += ["configs:", "- config_name: default"]
        lines += [f"  description: Shards {digest}", "  data_files:"]
    for split in splits:  # Quoted, or a split called `no` would be false.
        lines += [f'  - split: "{split}"', "    path:"]
        lines += [f'    - "{path}"' for path in _list_data_files(manifest, split, extension)]
    return "\n".join([*lines, "---"])


def _list_data_files(manifest: Manifest, split: str, extension: str) -> list[str]:
    """Return a split's paths, so that no other file is loaded, or else a glob of its generation."""
    if "pages" in manifest or manifest["splits"][split]["shards"] > _MAX_LISTED_SHARDS:
        infix = paths.get_generation_infix(manifest["generation"])
        return [f"{split}/????-{infix}[0-9]*.{extension}"]
    return [shard["path"] for shard in manifest["shards"] if shard["path"].startswith(f"{split}/")]


def _sources(sources: list[dict[str, Any]]) -> Iterator[str]:
    """Their names have only letters, digits and dashes."""
    rows = (
        f"| `{each['name']}` | {each['train_tokens']:,} | {each['share']:.2%} "
        f"| {each['epochs']:.3g} | {each['validation_tokens']:,} "
        f"| {each['records']['read']:,} | {each['records']['used']:,} "
        f"| {', '.join(f'{count:,} `{name}`' for name, count in each['filtered'].items())} |"
        for each in sources
    )
    header = (
        "| Source | Tokens in `train` | Share | Epochs | Tokens in `validation` "
        "| Records | Used | Filtered |"
    )
    yield "\n".join([header, "|---|--:|--:|--:|--:|--:|--:|---|", *rows])
    if sources[1:]:
        yield _as_text({each["name"]: _given(each["settings"]) for each in sources})


def _given(settings: dict[str, Any]) -> dict[str, Any]:
    groups = (*RECIPES, Selection, Share)
    defaults = {option.name: option.default for group in groups for option in options_of(group)}
    return {
        name: value for name, value in settings.items() if value not in (defaults.get(name), [], ())
    }


def _for_python(manifest: Manifest, settings: Settings, splits: list[str]) -> Iterator[str]:
    """`train` is the first of the `splits`, if it has rows."""
    if not (split := next(filter(named_splits.is_for_training, splits), None)):
        yield "No split that has rows is named for training."
        return
    code = f"""\
folder = "path/to/this/folder"  # Edit this. The dataset's id on the hub also works.
rows = datasets.load_dataset(folder, split="{split}")
tokenizer = transformers.AutoTokenizer.from_pretrained(folder, subfolder="{paths.SAVED_TOKENIZER}")
tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
{_RESIZE * bool(settings.recipe.add_special_tokens)}{settings.format_trainer()}"""
    used = (name for name in _LIBRARIES if re.search(rf"\b{name}\.\w", code))
    head = manifest["layout"] and _head(Layout.from_json(manifest["layout"]))
    yield f"With your `model`, loaded with {head}:" if head else "With your `model`:"
    yield f"```python\nimport {', '.join(used)}\n\n{code}\n```"


def _head(layout: Layout) -> str | None:
    """What `from_pretrained` must be told of the labels."""
    for column in layout.columns:
        if column.content is Content.SCORE:
            return "`num_labels=1`"
        if column.content in (Content.CLASS, Content.CLASSES, Content.TAGS):
            is_multi = column.content is Content.CLASSES
            problem = ', problem_type="multi_label_classification"' * is_multi
            return f"`num_labels={len(column.names)}{problem}`"
    return None


def _for_megatron(manifest: Manifest) -> Iterator[str]:
    if "pages" in manifest:
        yield "There are too many shards to list here. This prints Megatron-LM's data path:"
        yield _LONG_DATA_PATH
        return
    lines = []
    for split, flag in _MEGATRON_SPLITS.items():
        own = (s for s in manifest["shards"] if re.fullmatch(rf"{split}/.*\.bin", s["path"]))
        if blend := [f'{each["tokens"]} "$DATA/{each["path"][: -len(".bin")]}"' for each in own]:
            lines.append(f"--{flag}-data-path {' '.join(blend)}")
    lines.append(
        f'--tokenizer-type HuggingFaceTokenizer --tokenizer-model "$DATA/{paths.SAVED_TOKENIZER}"'
    )
    yield (
        "Megatron-LM's flags, with `DATA` set to this folder. Each weight is a count of tokens. "
        "Megatron needs more tokens in each pair of files than a training sequence has."
    )
    yield "```sh\n" + " \\\n".join(lines) + "\n```"


def _as_text(values: dict[Any, Any]) -> str:
    """Each line starts with a quote, so none can end the block."""

    def escaped(value: Any) -> str:
        text = json.dumps(value, ensure_ascii=False)
        return "".join(char if char.isprintable() else json.dumps(char)[1:-1] for char in text)

    lines = (f"{escaped(str(name))}: {escaped(value)}" for name, value in values.items())
    return "\n".join(["```yaml", *lines, "```"])
