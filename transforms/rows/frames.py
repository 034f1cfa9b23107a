"""The special tokens round a job's texts: the tokenizer's, a template's, or an end token."""

import numpy as np
import pyarrow as pa

from transforms.core.columns import make_empty_strings
from transforms.core.errors import UsageError
from transforms.formats.fields import Fields, merged
from transforms.rows.patterns import Pattern, joined
from transforms.rows.reasons import Reasons
from transforms.tokenizer import Tokenizer
from transforms.tokenizer.spec import Frame, Slot

BARE: Frame = (Slot(text=0),)

_TEXT_SLOTS = {"{text}": 0, "{pair}": 1, "{target}": 0}


def added_by(frame: Frame) -> int:
    return sum(slot.text is None for slot in frame)


def known_id(tokenizer: Tokenizer, token: str, flag: str) -> int:
    if (id_ := tokenizer.token_id(token)) is None:
        raise UsageError(f"{token!r} in --{flag} is not one token of {tokenizer.spec.name}.")
    return id_


def parse(tokenizer: Tokenizer, template: str, flag: str, texts: int) -> Frame:
    """Each word of a template is a text, a token, or a tag that fields complete to a token."""
    slots, type_id = [], 0
    for word in template.split():
        if word in _TEXT_SLOTS:
            type_id = _TEXT_SLOTS[word]
            slots.append(Slot(text=type_id, type_id=type_id, overflow_type_id=type_id))
        elif tag_fields(word, flag):
            slots.append(Slot(tag=word, type_id=type_id))
        else:
            token = word.replace("{{", "{").replace("}}", "}")
            slots.append(Slot(token=known_id(tokenizer, token, flag), type_id=type_id))
    if [slot.text for slot in slots if slot.text is not None] != list(range(texts)):
        wanted = "{text} and then {pair}, once each" if texts == 2 else "{text} once, and no {pair}"
        raise UsageError(f"--{flag} {template!r} must hold {wanted}.")
    return tuple(slots)


def tag_fields(template: str | None, flag: str) -> Fields:
    """The fields that a template takes from each record."""
    found: Fields = {}
    for word in (word for word in (template or "").split() if word not in _TEXT_SLOTS):
        if any(slot in word for slot in _TEXT_SLOTS):
            raise UsageError(f"--{flag} needs spaces between the parts of {word!r}.")
        if set(word.replace("{{", "").replace("}}", "")) & set("{}"):
            found = merged([found, Pattern.parse(word, flag).fields])
    return found


def fill_template(template: str | None, table: pa.Table) -> pa.Array:
    """Return each record's template with its tags filled in, and with `{text}` left as it is."""
    parts: list[str | pa.Array] = [make_empty_strings(len(table))]
    for word in (template or "").split():
        is_tag = bool(tag_fields(word, "template"))
        parts += [Pattern.parse(word, "template").fill(table) if is_tag else word, " "]
    return joined(*parts)


def ended(frame: Frame, end_id: int, is_template: bool) -> Frame:
    """The frame of a document: what comes before the text stays, and one end token follows."""
    after_text = max(place for place, slot in enumerate(frame) if slot.text is not None) + 1
    if is_template and any(slot.token == end_id for slot in frame[after_text:]):
        return frame
    return (*(frame if is_template else frame[:after_text]), Slot(token=end_id))


def place_of(frame: Frame, text: int) -> int:
    return [slot.text for slot in frame].index(text)


def tag_ids(tokenizer: Tokenizer, tag: str, table: pa.Table, reasons: Reasons) -> np.ndarray:
    """Each record's id for a tag such as `<2{lang}>`. Records without one get a reason."""
    tags = Pattern.parse(tag, "template").fill(table).dictionary_encode()
    spelled, which = tags.dictionary.to_pylist(), tags.indices.to_numpy()
    known = [tokenizer.token_id(token) for token in spelled]
    ids = np.array([-1 if id_ is None else id_ for id_ in known], np.int32)[which]
    reasons.add(
        ids < 0,
        "unknown_tag",
        lambda n: f"has the tag {spelled[which[n]][:80]!r}, which is not one known token",
    )
    return ids
