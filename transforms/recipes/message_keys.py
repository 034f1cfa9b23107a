"""Counts and reports the message keys that neither tokenbeam nor the chat template reads."""

import collections
from collections.abc import Iterable, Mapping

_COUNT_PREFIX = "unused_message_key:"
_MAX_KEY_COUNT = 20
_MAX_KEY_LENGTH = 60


def count_unused_message_keys(keys_by_record: Iterable[set[str]]) -> dict[str, int]:
    """Return dataset counts with the number of records that have each of the commonest keys."""
    counts = collections.Counter(
        key[:_MAX_KEY_LENGTH] for keys in keys_by_record for key in sorted(keys)
    )
    return {_COUNT_PREFIX + key: count for key, count in counts.most_common(_MAX_KEY_COUNT)}


def format_unused_message_keys(counts: Mapping[str, float]) -> list[str]:
    """Return the summary's line for those counts, or no line if there are none."""
    record_counts = {
        name.removeprefix(_COUNT_PREFIX): count
        for name, count in counts.items()
        if name.startswith(_COUNT_PREFIX)
    }
    keys = sorted(record_counts, key=lambda key: (-record_counts[key], key))[:_MAX_KEY_COUNT]
    entries = ", ".join(f"{key!r} ({record_counts[key]:,.0f})" for key in keys)
    return [f"Message keys that are not used, with their record counts: {entries}."] if keys else []
