"""With the card's code, a token of one packed document moves no other document's hidden states."""

import re

import pytest
import transformers

from tests.chat_tokenizer import write_chat_tokenizer
from tests.command import jsonl
from tests.conversations import reply, user

pytestmark = [pytest.mark.torch, pytest.mark.xdist_group("trainers")]

TEXTS = ["The mill by the river.", "A boat in the rain.", "Tea at noon.", "Mud."] * 2
RECIPE_FLAGS = {
    "chat": ["--messages_field=messages"],
    "completion": ["--prompt_field=text", "--completion_field=text"],
    "text": [],
}
COLUMNS = [
    "",
    "input_ids,labels",
    "input_ids,attention_mask,labels",
    "input_ids,labels,position_ids",
    "input_ids,attention_mask,labels,position_ids",
    "input_ids,labels,seq_lengths",
    "input_ids,attention_mask,labels,position_ids,seq_lengths,token_type_ids,length",
]
PADDING_FLAGS = {
    "none": [],
    "max_length": ["--padding=max_length"],
    "multiple": ["--pad_to_multiple_of=16"],
    "left": ["--padding=max_length", "--padding_side=left"],
    "end token": ["--padding=longest", "--pad_token=</s>"],
}
DECODER_SIZES = {
    "hidden_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "intermediate_size": 16,
}


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    return write_chat_tokenizer(tmp_path_factory.mktemp("chat") / "model")


def run_card(result, model_type, model_class):
    """Return the trainer that the card's code makes for a tiny model with random weights."""
    import torch

    torch.manual_seed(0)
    vocab_size = len(transformers.AutoTokenizer.from_pretrained(result.output / "tokenizer"))
    sizes = {"n_embd": 16, "n_layer": 2, "n_head": 2} if model_type == "gpt2" else DECODER_SIZES
    config = transformers.AutoConfig.for_model(model_type, vocab_size=vocab_size, **sizes)
    card = (result.output / "README.md").read_text()
    code = re.search(r"```python\n(.*?)```", card, re.DOTALL)[1]
    namespace = {"model": model_class.from_config(config).eval()}
    exec(code.replace("path/to/this/folder", str(result.output)), namespace)
    return namespace["trainer"]


def compute_hidden_states(trainer, rows):
    """Return the ids and the last hidden states of the tokens that are not padding."""
    import torch

    torch.manual_seed(0)  # Masked language modelling draws random masks.
    batch = trainer.data_collator(rows)
    with torch.no_grad():
        hidden_states = trainer.model(**batch, output_hidden_states=True).hidden_states[-1]
    is_token = batch.get("attention_mask", torch.ones_like(batch["input_ids"])).bool()
    return batch["input_ids"][is_token].tolist(), hidden_states[is_token]


def assert_documents_are_isolated(trainer, documents):
    """Change a token of each document in turn. `documents` are ids, in the order of the rows."""
    rows = trainer.train_dataset.to_list()
    _, expected_states = compute_hidden_states(trainer, rows)
    assert len(expected_states) == sum(map(len, documents))
    offset = 0
    remaining = list(documents)
    for row in rows:
        ids = row["input_ids"]
        index = 0
        while remaining and index < len(ids):
            document = remaining[0]
            if ids[index : index + len(document)] != document:
                index += 1
                continue
            ids[index + 2] += 1
            changed_states = compute_hidden_states(trainer, rows)[1]
            ids[index + 2] -= 1
            moved = ((changed_states - expected_states).abs().amax(dim=1) > 1e-6).nonzero().ravel()
            assert offset <= moved.min() and moved.max() < offset + len(document)
            offset += len(document)
            index += len(remaining.pop(0))
    assert not remaining


def write_records(command):
    records = [{"text": text, "messages": [user(text), reply(text)]} for text in TEXTS]
    return command.write("a.jsonl", jsonl(records))


def get_packed_documents(command, source, flags, tokenizer):
    """Return the ids of each document, in packed order, from a job with explicit boundaries."""
    flags = *flags, "--columns=input_ids,labels,seq_lengths"
    documents = []
    for row in command(source, *flags, tokenizer=tokenizer, output="unpadded").rows():
        ids = iter(row["input_ids"])
        documents += [[next(ids) for _ in range(length)] for length in row["seq_lengths"]]
    assert len(documents) == len(TEXTS)
    return documents


@pytest.mark.parametrize("recipe", RECIPE_FLAGS)
@pytest.mark.parametrize("columns", COLUMNS)
@pytest.mark.parametrize("padding", PADDING_FLAGS)
def test_every_set_of_columns_and_padding(recipe, columns, padding, command, tokenizer):
    source = write_records(command)
    flags = (
        *RECIPE_FLAGS[recipe],
        "--pack=best_fit",
        f"--max_length={48 if recipe == 'text' else 128}",
    )
    documents = get_packed_documents(command, source, flags, tokenizer)
    result = command(
        source, *flags, f"--columns={columns}", *PADDING_FLAGS[padding], tokenizer=tokenizer
    )
    assert len(result.rows()) < len(TEXTS), result.printed
    trainer = run_card(result, "llama", transformers.AutoModelForCausalLM)
    assert_documents_are_isolated(trainer, documents)


@pytest.mark.parametrize("model_type", ["gpt2", "qwen3", "gemma3_text", "mistral"])
def test_each_model_family_that_the_card_names(model_type, command, tokenizer):
    source = write_records(command)
    flags = *RECIPE_FLAGS["chat"], "--pack=concat", "--max_length=128"
    documents = get_packed_documents(command, source, flags, tokenizer)
    result = command(source, *flags, "--padding=max_length", tokenizer=tokenizer)
    trainer = run_card(result, model_type, transformers.AutoModelForCausalLM)
    assert_documents_are_isolated(trainer, documents)


def test_a_masked_model(command, folders):
    source = write_records(command)
    flags = "--pack=best_fit", "--max_length=64"
    tokenizer = folders["wangchanberta"]
    result = command(source, *flags, "--padding=max_length", tokenizer=tokenizer)
    trainer = run_card(result, "camembert", transformers.AutoModelForMaskedLM)
    batch = trainer.data_collator(trainer.train_dataset.to_list())
    lengths = batch["attention_mask"].sum(dim=1).tolist()
    assert lengths == list(map(len, get_packed_documents(command, source, flags, tokenizer)))
