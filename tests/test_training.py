"""Each shipped job feeds a training step through `datasets` and a stock collator, as it is."""

import datasets
import pytest
import transformers

from tests import texts
from tests.command import jsonl
from tests.records import generated
from tests.test_chat import conversation
from tests.test_jobs import questions
from tests.texts import CONFIGS

pytestmark = [pytest.mark.torch, pytest.mark.hub, pytest.mark.xdist_group("trainers")]

LINES = texts.prose(0, 60)
BERT = {
    "hidden_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 16,
}
MBART = {
    "d_model": 16,
    "encoder_layers": 1,
    "decoder_layers": 1,
    "encoder_ffn_dim": 16,
    "decoder_ffn_dim": 16,
}
T5 = {"d_model": 16, "d_ff": 16, "num_layers": 1, "decoder_start_token_id": 0}
GPT2 = {"n_embd": 16, "n_layer": 1, "n_head": 2}

RECORDS = list(generated(9))

JOBS = {
    "multi-label": (
        "SequenceClassification",
        "bert",
        BERT | {"num_labels": 4},
        "DataCollatorWithPadding",
        RECORDS,
    ),
    "regression": (
        "SequenceClassification",
        "bert",
        BERT | {"num_labels": 1},
        "DataCollatorWithPadding",
        RECORDS,
    ),
    "named-entities": (
        "TokenClassification",
        "bert",
        BERT | {"num_labels": 9},
        "DataCollatorForTokenClassification",
        [{"tokens": r["words"], "ner_tags": [len(w) % 9 for w in r["words"]]} for r in RECORDS],
    ),
    "instructions": (
        "CausalLM",
        "gpt2",
        GPT2,
        "DataCollatorForSeq2Seq",
        [{"instruction": r["question"], "input": r["note"], "output": r["text"]} for r in RECORDS],
    ),
    "classification": (
        "SequenceClassification",
        "bert",
        BERT,
        "DataCollatorWithPadding",
        [{"id": n, "text": line, "label": n % 2} for n, line in enumerate(LINES)],
    ),
    "question-answering": (
        "QuestionAnswering",
        "bert",
        BERT,
        "DefaultDataCollator",
        list(questions(10)),
    ),
    "pretraining": ("CausalLM", "gpt2", GPT2, "DefaultDataCollator", LINES),
    "masked-pretraining": ("MaskedLM", "bert", BERT, "DataCollatorForLanguageModeling", LINES),
    "translation": (
        "Seq2SeqLM",
        "mbart",
        MBART,
        "DataCollatorForSeq2Seq",
        [
            {"source": line, "target": "नदी पर", "source_lang": "en", "target_lang": "hi"}
            for line in LINES
        ],
    ),
    "summarization": (
        "Seq2SeqLM",
        "t5",
        T5,
        "DataCollatorForSeq2Seq",
        [{"text": line, "summary": line[:20]} for line in LINES],
    ),
    "chat": (
        "CausalLM",
        "llama",
        BERT,
        "DataCollatorForSeq2Seq",
        [{"messages": conversation(line, line[:20])["m"]} for line in LINES],
    ),
}


def prepared(command, job, records, *flags):
    """The rows as `datasets` loads them, and the tokenizer."""
    source = command.write("a.jsonl", jsonl(records))
    result = command(source, "--config", CONFIGS / f"{job}.toml", *flags, tokenizer=None)
    assert result.status == 0, result.printed
    rows = datasets.load_dataset(str(result.output), cache_dir=command.folder / "cache")["train"]
    tokenizer = transformers.AutoTokenizer.from_pretrained(result.output / "tokenizer")
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return rows.select_columns(result.manifest["settings"]["columns"]), tokenizer


def tiny(head, model_type, tokenizer, **sizes):
    import torch

    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(model_type, vocab_size=len(tokenizer), **sizes)
    return getattr(transformers, f"AutoModel{head}").from_config(config).eval()


def assert_a_step_lowers(loss, model):
    import torch

    before = loss()
    before.backward()
    torch.optim.SGD(model.parameters(), lr=0.01).step()
    assert loss() < before


@pytest.mark.parametrize("job", JOBS)
def test_a_training_step_lowers_the_loss(job, command, folders):
    head, model_type, sizes, collator_name, records = JOBS[job]
    vocab = ["--vocab", folders["indicbart"]] * (job == "translation")
    rows, tokenizer = prepared(command, job, records, *vocab)
    collator = getattr(transformers, collator_name)(
        *[tokenizer] * (collator_name != "DefaultDataCollator")
    )
    model, batch = tiny(f"For{head}", model_type, tokenizer, **sizes), collator([rows[0], rows[1]])
    assert_a_step_lowers(lambda: model(**batch).loss, model)
    kinds = {"multi-label": "multi_label_classification", "regression": "regression"}
    assert job not in kinds or model.config.problem_type == kinds[job]


@pytest.mark.parametrize("is_reward", [False, True])
def test_trls_collators_take_preference_pairs(is_reward, command):
    import torch
    from trl.trainer import dpo_trainer, reward_trainer

    records = [
        {"prompt": r["question"], "chosen": r["better"], "rejected": r["worse"]} for r in RECORDS
    ]
    rows, tokenizer = prepared(
        command, "preferences", records, *["--columns=chosen_ids,rejected_ids"] * is_reward
    )
    pad = tokenizer.pad_token_id
    collator = (reward_trainer if is_reward else dpo_trainer).DataCollatorForPreference(pad)
    batch, head = (
        collator([rows[0], rows[1]]),
        "SequenceClassification" if is_reward else "CausalLM",
    )
    model = tiny(f"For{head}", "llama", tokenizer, **BERT, num_labels=1, pad_token_id=pad)
    ids, mask = batch["input_ids"], batch["attention_mask"]
    assert (
        tokenizer.decode(ids[2][mask[2] == 1]) == "What is 0?" + RECORDS[0]["worse"] + "<|im_end|>"
    )

    def loss():
        scores = model(ids, mask).logits
        if not is_reward:
            each = scores[:, :-1].log_softmax(-1).gather(2, ids[:, 1:, None])[..., 0]
            scores = (each * batch["completion_mask"][:, 1:]).mean(1)
        return -torch.nn.functional.logsigmoid(scores[:2] - scores[2:]).mean()

    assert_a_step_lowers(loss, model)


def test_an_embedding_model_takes_named_texts(command):
    import torch

    records = [{"question": r["question"], "context": r["text"]} for r in RECORDS]
    rows, tokenizer = prepared(command, "embeddings", records)
    model, batch = (
        tiny("", "bert", tokenizer, **BERT),
        transformers.DefaultDataCollator()(list(rows)),
    )

    def embedded(name):
        own = {
            key.removeprefix(name): value for key, value in batch.items() if key.startswith(name)
        }
        return model(**own).last_hidden_state[:, 5]

    def loss():
        scores = embedded("query_") @ embedded("passage_").T
        return torch.nn.functional.cross_entropy(scores, torch.arange(len(rows)))

    assert_a_step_lowers(loss, model)
