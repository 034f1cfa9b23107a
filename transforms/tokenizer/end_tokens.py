"""Chooses the token that ends a plain document."""

from transforms.tokenizer.spec import Spec, special_tokens

_DOCUMENT_TERMINATORS = frozenset(
    {"</s>", "<eos>", "<|end_of_text|>", "<|endoftext|>", "<｜end▁of▁sentence｜>", "<EOS_TOKEN>"}
)
_CHAT_STOP_TOKENS = frozenset({"<|im_end|>", "<end_of_turn>", "<|eot_id|>", "<|eot|>"})


def find_document_terminator(spec: Spec) -> str | None:
    """Return the token that ended documents in pretraining, if it is not the tokenizer's EOS.

    An instruct model's EOS is often the stop token of a chat turn. The result is None unless the
    vocabulary has exactly one document terminator.
    """
    eos_token = spec.roles.get("eos_token")
    is_instruct_model = bool(spec.chat_template) or eos_token in _CHAT_STOP_TOKENS
    if not is_instruct_model or eos_token in _DOCUMENT_TERMINATORS:
        return None
    terminators = _DOCUMENT_TERMINATORS.intersection(special_tokens(spec.definition))
    return min(terminators) if len(terminators) == 1 else None
