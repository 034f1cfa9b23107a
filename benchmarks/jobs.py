"""The jobs that are timed: each recipe, and each way to cut, pad, pack, filter and write rows."""

from typing import NamedTuple

from benchmarks.workspace import CHAT_MODEL, FAMILIES

BERT, BPE = FAMILIES["WordPiece"], FAMILIES["Byte-level BPE"]


class Job(NamedTuple):
    """`peer` is its function in `peers/datasets_map.py`, and `records` its kind of input."""

    peer: str
    flags: tuple[str, ...] = ()
    records: str = "tasks"
    tokenizer: str = BERT


_QUESTION = "--text_field=question", "--pair_field=text"
_WINDOWS = "--max_length=384", "--stride=128"
_CLASSES = "--label_names=a,b,c"

RECIPES = {
    "Text": Job("plain"),
    "Text from three fields": Job(
        "pattern", (r"--text_field={first}\n\n{second}{third?}",), "thirds"
    ),
    "Classification": Job(
        "classify", ("--label_field=label", "--label_names=no,yes", "--keep_fields=id")
    ),
    "Multi-label": Job(
        "multi_label", ("--label_field=topics", "--label_type=multi", _CLASSES), "labelled"
    ),
    "Regression": Job("regress", ("--label_field=score", "--label_type=float"), "labelled"),
    "Question answering": Job("answer", (*_QUESTION, "--answers_field=answers", *_WINDOWS)),
    "Sequence to sequence": Job("translate", ("--target_field=question",)),
    "Chat": Job("template", ("--messages_field=messages",), "chats", CHAT_MODEL),
    "Prompt and completion": Job(
        "complete", ("--prompt_field={first}{second}", "--completion_field=third"), "thirds", BPE
    ),
    "Preference pairs": Job(
        "prefer",
        ("--prompt_field=first", "--chosen_field=second", "--rejected_field=third"),
        "thirds",
        BPE,
    ),
    "Words with tags": Job("tag", ("--words_field=words", "--tags_field=tags", _CLASSES), "words"),
    "Named texts": Job(
        "embed", ("--named_text=query=first", "--named_text=passage={second}{third}"), "thirds"
    ),
}
OTHERS = {
    "Arrow output": Job("plain", ("--output_format=arrow",)),
    "Megatron output": Job("plain", ("--output_format=megatron", "--end_documents")),
    "Truncated to 128": Job("truncate", ("--max_length=128",)),
    "Padded to 512": Job("pad", ("--max_length=512", "--padding=max_length")),
    "Windows": Job("windows", (*_WINDOWS, "--overflow")),
    "Pairs": Job("pairs", (*_QUESTION, "--max_length=512")),
    "Packed, `concat`": Job("pack", ("--pack=concat", "--max_length=2048")),
    "Packed, `best_fit`": Job("pack", ("--pack=best_fit", "--max_length=2048")),
    "Split and shuffle": Job("shuffle", ("--shuffle", "--validation_fraction=0.1")),
    "Offsets and words": Job("offsets", ("--columns=input_ids,offset_mapping,word_ids",)),
    "`--where`": Job("plain", ("--where=label = 'yes'",)),
    "`--dedup`": Job("plain", ("--dedup",)),
    "`--decontaminate`": Job("plain", ("--decontaminate={questions}",)),
}
