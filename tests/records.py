"""Seeded records that every recipe can use, and each recipe's flags for them."""

import random

from tests import texts

TAGS = ["O", "B-PLACE", "I-PLACE"]
TOPICS = ["river", "town", "weather", "food"]
TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}<FCTX>{{ m.role }}\n{{ m.content }}</FCTX>\n{% endfor %}"
    "{% if add_generation_prompt %}<FCTX>assistant\n{% endif %}"
)
PAIR = {"text_field": "question", "pair_field": "text"}
CASES = {
    "text": {},
    "pattern": {"text_field": r"{question}\n{note?}\n\n{words.0}: {text}"},
    "pair": PAIR,
    "classes": {"label_field": "topic", "label_names": TOPICS},
    "multi-label": {"label_field": "topics", "label_names": TOPICS, "label_type": "multi"},
    "regression": {"label_field": "score", "label_type": "float"},
    "answers": PAIR | {"answers_field": "answers", "overflow": False},
    "seq2seq": {"target_field": "better", "target_template": "<s> {text} </s>"},
    "chat": {"messages_field": "messages"},
    "completion": {"prompt_field": "question", "completion_field": "text"},
    "completion as chat": {"prompt_field": "question", "completion_field": "text", "as_chat": True},
    "preferences": {
        "prompt_field": "question",
        "chosen_field": "better",
        "rejected_field": "worse",
    },
    "reward": {
        "prompt_field": "question",
        "chosen_field": "better",
        "rejected_field": "worse",
        "columns": "chosen_ids,chosen_attention_mask,rejected_ids,rejected_attention_mask",
    },
    "words": {"words_field": "words", "tags_field": "tags", "label_names": TAGS},
    "named texts": {"named_text": ["query=question", "passage=passage, {id}: {text}"]},
    "named texts with a score": {
        "named_text": ["a=better", "b=worse"],
        "label_field": "score",
        "label_type": "float",
    },
}


def generated(count, seed=0):
    rng = random.Random(seed)

    def some(most):
        return rng.choices(texts.WORDS, k=rng.randint(1, most))

    for n in range(count):
        words, question = [f"n{n}", *some(30)], f"What is {n}?"
        text = " ".join(words)
        yield {
            "id": f"r{n}",
            "n": n,
            "question": question,
            "note": rng.choice([None, "", "Be brief."]),
            "text": text,
            "better": " ".join([" Yes,", *some(30)]),
            "worse": " ".join([" No,", *some(30)]),
            "words": words,
            "tags": rng.choices(TAGS, k=len(words)),
            "topic": rng.choice(TOPICS),
            "topics": rng.sample(TOPICS, rng.randrange(4)),
            "score": rng.randrange(-40, 40) / 8,
            "answers": {"text": [words[0]], "answer_start": [0]},
            "messages": [
                {"role": "user", "content": question},
                {"role": "assistant", "content": text},
            ],
        }


def as_flags(options):
    for name, value in options.items():
        if name == "named_text":
            yield from (f"--{name}={each}" for each in value)
        else:
            yield f"--{name}={','.join(value) if isinstance(value, list) else value}"
