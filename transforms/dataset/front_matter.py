"""Updates the `configs` key in the YAML front matter of an edited dataset card."""

import re
from typing import Any

_FRONT_MATTER = re.compile(r"\A\ufeff?\s*---[ \t]*\r?\n(?P<body>.*?)^---", re.DOTALL | re.MULTILINE)
# The key's line, and every following line that is indented or is a list item.
_CONFIGS_BLOCK = re.compile(r"^configs:.*\n(?:(?:[ \t]*\r?\n)*[ \t-].*\n)*", re.MULTILINE)


def update_default_config(card_text: str, current_front_matter: str) -> str:
    """Return `card_text` with the default config of `current_front_matter`.

    The card's text, its other keys and its other configs stay as they are.
    """
    import yaml  # Only a job with an edited card pays for this import.

    current_block = _CONFIGS_BLOCK.search(current_front_matter.removesuffix("---"))
    if current_block is None:
        return card_text
    front_matter = _FRONT_MATTER.match(card_text)
    if front_matter is None:
        return f"---\n{current_block[0]}---\n\n{card_text}"
    body_start, body_end = front_matter.span("body")
    block = _CONFIGS_BLOCK.search(card_text, body_start, body_end)
    if block is None:
        return card_text[:body_end] + current_block[0] + card_text[body_end:]
    try:
        configs = yaml.safe_load(block[0])["configs"]
    except yaml.YAMLError:
        configs = []
    (default_config,) = yaml.safe_load(current_block[0])["configs"]
    merged_configs = _merge_configs(configs, default_config)
    if merged_configs == configs:
        return card_text
    new_block = yaml.safe_dump({"configs": merged_configs}, sort_keys=False, allow_unicode=True)
    return card_text[: block.start()] + new_block + card_text[block.end() :]


def _merge_configs(configs: Any, default_config: dict[str, Any]) -> list[Any]:
    """Give every config the shards' digest, because `datasets` caches each config separately."""
    configs = [config for config in configs or [] if isinstance(config, dict)]
    merged_configs = []
    for config in configs:
        if config.get("config_name") == default_config["config_name"]:
            merged_configs.append(config | default_config)
        else:
            merged_configs.append(config | {"description": default_config["description"]})
    return merged_configs or [default_config]
