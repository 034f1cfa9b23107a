"""Generates the code in a dataset card that passes `rows`, `model` and `tokenizer` to a trainer."""

from typing import NamedTuple

from transforms.rows.layout import Content, Layout

_SPLIT_DOCUMENTS = '''
def split_documents(row):
    """Return the documents in a row. Padding is dropped."""
    ids = row["input_ids"]
    labels = row.get("labels", ids)
    edges = {edges}
    spans = [slice(start, end) for start, end in itertools.pairwise(edges) if end - start > 1]
    return [{{"input_ids": ids[span], "labels": labels[span]}} for span in spans]

'''
_FLATTEN_DOCUMENTS = """\
# The model must find document boundaries in position_ids, as Llama, Qwen, Gemma and GPT-2 do.
# It does so only without an attention_mask and without a cache.
def collate(batch):
    documents = [document for row in batch for document in split_documents(row)]
    return transformers.DataCollatorWithFlattening()(documents) | {"use_cache": False}
"""
_MASK_DOCUMENTS = """\
def collate(batch):
    documents = [document["input_ids"] for row in batch for document in split_documents(row)]
    collator = transformers.DataCollatorForLanguageModeling(tokenizer)
    return collator([{"input_ids": ids} for ids in documents])
"""
_TRAIN_WITH_COLLATE = """
args = transformers.TrainingArguments("checkpoints", remove_unused_columns=False)
trainer = transformers.Trainer(model, args, collate, rows, processing_class=tokenizer)"""


class TrainerContext(NamedTuple):
    """The resolved settings that trainer code depends on, besides the recipe's options."""

    layout: Layout
    is_masked_model: bool
    end_id: int | None
    pad_id: int
    first_position_id: int


def format_transformers_trainer(collator: str, arguments: str = "") -> str:
    return (
        f"collator = transformers.DataCollator{collator}(tokenizer{arguments})\n"
        "trainer = transformers.Trainer(model, data_collator=collator, train_dataset=rows)"
    )


def format_trl_trainer(kind: str) -> str:
    """Set `max_length=None`, or TRL would truncate or drop rows of more than 1,024 tokens."""
    return (
        f'args = trl.{kind}Config("checkpoints", max_length=None)\n'
        f"trainer = trl.{kind}Trainer(model, args, train_dataset=rows, processing_class=tokenizer)"
    )


def format_document_trainer(edges: str, is_masked_model: bool) -> str:
    """Return code in which no document attends to another document or to padding.

    Args:
        edges: The result of `format_document_edges`.
        is_masked_model: Whether to train a masked language model and not a causal one.
    """
    collate = _MASK_DOCUMENTS if is_masked_model else _FLATTEN_DOCUMENTS
    return _SPLIT_DOCUMENTS.format(edges=edges) + collate + _TRAIN_WITH_COLLATE


def format_document_edges(context: TrainerContext, padding_side: str | None) -> str | None:
    """Return an expression for the document boundaries in `row`, or None if rows have none.

    A padding token is outside the boundaries, or is a document of length 1. `padding_side` is None
    for rows without padding.
    """
    contents = {column.content for column in context.layout.columns}
    if Content.DOCUMENT_LENGTHS in contents:
        start = 'len(ids) - sum(row["seq_lengths"])' if padding_side == "left" else "0"
        return f'itertools.accumulate(row["seq_lengths"], initial={start})'
    if Content.POSITIONS in contents:
        condition = f"position <= {context.first_position_id}"
        return f'[i for i, position in enumerate(row["position_ids"]) if {condition}] + [len(ids)]'
    if context.end_id is None:
        return None
    separators = sorted({context.end_id, context.pad_id}) if padding_side else [context.end_id]
    return f"[0, *(i + 1 for i, id_ in enumerate(ids) if id_ in {separators}), len(ids)]"
