"""Finds the special tokens that a translation tokenizer puts around `text_target`."""

from typing import Any

NO_TARGET_LANGUAGE = ""
"""The target template of a tokenizer that has a target mode, but no usable `tgt_lang`."""


def select_input_mode(tokenizer: Any) -> None:
    """Give the tokenizer its post-processor for inputs. SeamlessM4T's is loaded in target mode."""
    if hasattr(tokenizer, "tgt_lang"):
        tokenizer("")


def find_target_template(tokenizer: Any) -> str | None:
    """Return the `target_template` that gives the ids of `tokenizer(text_target=...)`.

    The result is None if the tokenizer encodes targets in the same way as inputs.
    """
    if not hasattr(tokenizer, "tgt_lang"):
        return None
    if tokenizer.tgt_lang is None:  # transformers would silently use the source language.
        return NO_TARGET_LANGUAGE
    encoding = tokenizer(text_target="a", add_special_tokens=True)
    words: list[str] = []
    for token_id, text_index in zip(encoding["input_ids"], encoding.sequence_ids(), strict=True):
        if text_index is not None:
            if "{text}" not in words:
                words.append("{text}")
        elif token_id == tokenizer.unk_token_id:
            return NO_TARGET_LANGUAGE
        else:
            words.append(tokenizer.convert_ids_to_tokens(token_id))
    return " ".join(words)
