"""Reads the model's limits from the config files that are stored beside its tokenizer."""

from typing import Any

# These models number positions from `pad_token_id + 1`, as fairseq does.
_OFFSET_MODEL_TYPES = frozenset(
    {
        *("altclip", "bridgetower", "camembert", "clap", "data2vec-text", "esm", "ibert"),
        *("layoutlmv3", "lilt", "longformer", "luke", "markuplm", "mpnet", "roberta"),
        *("roberta-prelayernorm", "xlm-roberta", "xlm-roberta-xl", "xmod"),
    }
)
_OFFSET_TOKENIZER_CLASSES = frozenset(
    {"CamembertTokenizer", "MPNetTokenizer", "RobertaTokenizer", "XLMRobertaTokenizer"}
)
_UNLIMITED_LENGTH = 10**18  # A config states a larger `model_max_length` to mean "no limit".


def get_first_position_id(tokenizer: Any, model_config: dict[str, Any]) -> int:
    """Return the position id that the model assigns to the first token of a sequence.

    The `model_type` of `config.json` decides. Without that file, the tokenizer's class decides.
    """
    if "model_type" in model_config:
        has_offset = model_config["model_type"] in _OFFSET_MODEL_TYPES
    else:
        has_offset = type(tokenizer).__name__ in _OFFSET_TOKENIZER_CLASSES
    pad_id = model_config.get("pad_token_id", tokenizer.pad_token_id)
    return pad_id + 1 if has_offset and isinstance(pad_id, int) else 0


def get_tokenizer_max_length(tokenizer: Any) -> int | None:
    """Return the tokenizer's `model_max_length`, or None if it is unlimited."""
    limit = tokenizer.model_max_length
    return int(limit) if limit < _UNLIMITED_LENGTH else None


def get_model_max_length(
    tokenizer: Any, model_config: dict[str, Any], sentence_config: dict[str, Any]
) -> int | None:
    """Return the maximum number of tokens in a model input, or None if no file states one."""
    position_count = model_config.get("max_position_embeddings")
    if isinstance(position_count, int):
        position_count -= get_first_position_id(tokenizer, model_config)
    limits = [
        sentence_config.get("max_seq_length"),
        get_tokenizer_max_length(tokenizer),
        position_count,
    ]
    return next((limit for limit in limits if isinstance(limit, int) and limit > 0), None)
