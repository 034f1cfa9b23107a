"""Real trainers take a dataset by the lines of its card."""

import itertools
import re
import shlex

import numpy as np
import pytest
import transformers

from tests import texts
from tests.command import ORACLE, ids_of, jsonl
from tests.records import generated
from tests.test_training import BERT, JOBS, tiny
from tests.texts import CONFIGS

pytestmark = [pytest.mark.torch, pytest.mark.hub, pytest.mark.xdist_group("trainers")]

PAIRS = [
    {"prompt": r["question"], "chosen": r["better"], "rejected": r["worse"]} for r in generated(9)
]
CARDS = {name: (name, [], *JOBS[name][:3], JOBS[name][4]) for name in JOBS if name != "translation"}
CARDS["dpo"] = "preferences", [], "CausalLM", "llama", BERT, PAIRS
CARDS["reward"] = (
    *("preferences", ["--columns=chosen_ids,rejected_ids"]),
    *("SequenceClassification", "llama", BERT | {"num_labels": 1}, PAIRS),
)


def code_in(result, language):
    return re.search(rf"```{language}\n((?s:.*?))```", (result.output / "README.md").read_text())[1]


def trainer_of(result, monkeypatch, head, model_type, sizes, tokenizer="tokenizer"):
    """The card's lines, on a machine without a graphics card."""
    monkeypatch.chdir(result.output)
    monkeypatch.setattr("transformers.training_args.is_torch_bf16_gpu_available", lambda: True)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tokenizer)
    tiny(f"For{head}", model_type, tokenizer, **sizes).save_pretrained(result.output.parent / "m")
    model = getattr(transformers, f"AutoModelFor{head}").from_pretrained(result.output.parent / "m")
    code = code_in(result, "python").replace("path/to/this/folder", str(result.output))
    exec(code, names := {"model": model})
    return names["trainer"]


@pytest.mark.parametrize("name", CARDS)
def test_the_cards_trainer_takes_a_step(name, command, monkeypatch):
    job, flags, *model, records = CARDS[name]
    source = command.write("a.jsonl", jsonl(records))
    result = command(source, "--config", CONFIGS / f"{job}.toml", *flags, tokenizer=None)
    trainer = trainer_of(result, monkeypatch, *model)
    trainer.args.max_steps, trainer.args.per_device_train_batch_size = 1, 2
    trainer._train_batch_size = 2
    assert len(trainer.train_dataset) == result.manifest["splits"]["train"]["rows"]
    assert 0 < trainer.train().training_loss < 100


def test_the_cards_model_has_room_for_added_tokens(command, monkeypatch):
    source, flags = command.write("a.txt", "a <new> b"), ["--padding=longest", "--pad_token=<new>"]
    before = command(source, output="before").output / "tokenizer"
    result = command(source, "--add_special_tokens=<new>", *flags)
    model = trainer_of(result, monkeypatch, "CausalLM", "llama", BERT, before).model
    assert len(model.get_input_embeddings().weight) == ORACLE.get_vocab_size() + 1


def test_the_cards_trainer_sees_where_each_packed_conversation_starts(command, monkeypatch):
    conversations = [record["messages"] for record in generated(200)]
    source = command.write("a.jsonl", jsonl({"messages": each} for each in conversations))
    flags = "--messages_field=messages", "--pack=best_fit", "--max_length=1500", "--block_size=9000"
    result = command(source, *flags, tokenizer="HuggingFaceTB/SmolLM2-135M-Instruct")
    trainer, found = trainer_of(result, monkeypatch, "CausalLM", "llama", BERT), []
    for batch in trainer.get_train_dataloader():
        ids, labels = batch["input_ids"].ravel().tolist(), batch["labels"].ravel().tolist()
        starts = np.flatnonzero(batch["position_ids"].ravel() == 0)
        for start, end in itertools.pairwise([*starts, len(ids)]):
            learned = [id_ for id_ in labels[start:end] if id_ != -100]
            found.append(tuple(map(trainer.processing_class.decode, (ids[start:end], learned))))
    theirs = transformers.AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    assert sorted(found) == sorted(
        (theirs.apply_chat_template(each, tokenize=False), f"{each[-1]['content']}<|im_end|>")
        for each in conversations
    )


def test_the_cards_dpo_trainer_gets_no_padding(command, monkeypatch):
    source = command.write("a.jsonl", jsonl(PAIRS))
    flags = "--config", CONFIGS / "preferences.toml"
    unpadded = command(source, *flags, tokenizer=None, output="unpadded")
    result = command(source, *flags, "--padding=longest", tokenizer=None)
    rows = trainer_of(result, monkeypatch, "CausalLM", "llama", BERT).train_dataset
    assert rows.select_columns(list(unpadded.rows()[0])).to_list() == unpadded.rows()


@pytest.mark.parametrize(
    "more",
    [[], ["--shard_size=100kB"], ["--end_token=<pad>"]],
    ids=["one pair", "several", "end token"],
)
def test_megatron_builds_samples_from_the_cards_data_path(more, command, monkeypatch):
    # Its import compiles model code, for which this torch no longer has the function.
    monkeypatch.setattr("torch.jit.script", lambda function: function, raising=False)
    monkeypatch.setattr("torch.distributed.get_rank", lambda: 0)
    from megatron.core.datasets import gpt_dataset, utils
    from megatron.core.datasets.blended_megatron_dataset_builder import (
        BlendedMegatronDatasetBuilder,
    )
    from megatron.core.tokenizers import MegatronTokenizer

    lines = {"train": texts.prose(0, 2000), "validation": texts.prose(1, 100)}
    inputs = [f"--input={s}={command.write(f'{s}.jsonl', jsonl(own))}" for s, own in lines.items()]
    result = command(None, *inputs, "--output_format=megatron", "--block_size=30000", *more)
    flags = code_in(result, "sh").replace("$DATA", str(result.output)).split("\\\n")
    given = {flag: values for flag, *values in map(shlex.split, flags)}
    paths = given["--train-data-path"], given["--valid-data-path"], None
    assert (len(paths[0]) > 2) == ("--shard_size=100kB" in more)
    tokenizer = MegatronTokenizer.from_pretrained(
        given["--tokenizer-type"][-1], {"library": "huggingface"}
    )
    config = gpt_dataset.GPTDatasetConfig(
        random_seed=0,
        sequence_length=2048,
        blend_per_split=list(map(utils.get_blend_from_list, paths)),
        path_to_cache=str(command.folder / "cache"),
        tokenizer=tokenizer,
        reset_position_ids=False,
        reset_attention_mask=False,
        eod_mask_loss=False,
    )
    builder = BlendedMegatronDatasetBuilder(
        gpt_dataset.GPTDataset, [40, 4, 0], lambda: True, config
    )
    for samples, own, count in zip(builder.build(), lines.values(), [40, 4], strict=False):
        end_id = ORACLE.token_to_id("<pad>" if "--end_token=<pad>" in more else "</s>")
        documents = {(*ids[:-1], end_id) for ids in ids_of(own)}
        for dataset in getattr(samples, "datasets", [samples]):
            stored = dataset.dataset[0 : len(dataset.dataset)]
            end_count = sum(np.count_nonzero(ids == dataset.config.tokenizer.eod) for ids in stored)
            assert end_count == len(stored) > 0
        for tokens in (samples[n]["tokens"].numpy() for n in range(count)):
            _, *whole, _ = np.split(tokens, np.flatnonzero(tokens == tokenizer.eod) + 1)
            assert len(tokens) == 2048
            assert whole and {tuple(each) for each in whole} <= documents
