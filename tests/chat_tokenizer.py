"""A small instruct tokenizer with ChatML's tokens, and transformers' reading of its rows."""

import itertools
import json

from tokenizers import AddedToken, Tokenizer, processors

from tests.command import TOKENIZER

CHATML_TEMPLATE = (
    "{{ bos_token }}"
    "{% if tools %}<|im_start|>tools\n{{ tools | tojson }}<|im_end|>\n{% endif %}"
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}"
    "{% for c in m.tool_calls or [] %}<tool_call>{{ c.function | tojson }}</tool_call>{% endfor %}"
    "<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
TURN_TOKENS = ["<|im_start|>", "<|im_end|>"]


def write_chat_tokenizer(directory, turn_tokens_are_special=True, **config):
    """The EOS is `<|im_end|>`, and the vocabulary's only document terminator is `</s>`."""
    tokenizer = Tokenizer.from_file(str(TOKENIZER))
    tokenizer.add_tokens(
        [AddedToken(token, special=turn_tokens_are_special) for token in TURN_TOKENS]
    )
    tokenizer.add_special_tokens(["<tool_call>", "</tool_call>"])
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    directory.mkdir(parents=True)
    tokenizer.save(str(directory / "tokenizer.json"))
    default_config = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "bos_token": "<s>",
        "eos_token": "<|im_end|>",
        "pad_token": "<pad>",
        "chat_template": CHATML_TEMPLATE,
    }
    (directory / "tokenizer_config.json").write_text(json.dumps(default_config | config))
    return directory


def decode_learned_spans(oracle, labels):
    runs = itertools.groupby(labels, lambda label: label != -100)
    return [oracle.decode(list(run)) for is_learned, run in runs if is_learned]
