"""Progress, read from the commit records, which are the one channel that every runner has."""

import collections
import contextlib
import heapq
import math
import time
from collections.abc import Sequence

from pipeline.observer import Observer, Progress
from transforms.encoding.tasks import WorkUnit
from transforms.state.codec import PARSE_ERRORS
from transforms.state.records import CommitRecord
from transforms.state.store import COMMITS, StateStore

_SAMPLED_UNIT_COUNT = 500  # In a larger job, the other units are estimated from their mean.


class Tracker:
    """Reports the progress of some pending units."""

    def __init__(self, store: StateStore, units: Sequence[WorkUnit], observer: Observer) -> None:
        self._store = store
        self._observer = observer
        self._revisions = {unit.unit_id: unit.revision for unit in units}
        self._total = sum(input_.size for unit in units for input_ in unit.inputs)
        self._counts_by_record: dict[str, dict[str, int]] = {}
        self._counts: collections.Counter[str] = collections.Counter()
        self._started = self._reported = time.monotonic()
        self._read_counts()
        self._resumed = self._counts["input_bytes"]

    def update(self) -> None:
        if time.monotonic() - self._reported >= self._observer.progress_seconds:
            self._report(is_last=False)

    def close(self) -> None:
        if self._observer.progress_seconds < math.inf:
            self._report(is_last=True)

    def _report(self, is_last: bool) -> None:
        self._read_counts()
        self._reported = time.monotonic()
        done = min(self._counts["input_bytes"], self._total)
        seconds = self._reported - self._started
        progress = Progress(done, self._total, self._resumed, self._counts["tokens"], seconds)
        self._observer.progress(progress, is_last)

    def _read_counts(self) -> None:
        store = self._store
        # Workers delete part records as they commit units, so a read may fail until the next call.
        with contextlib.suppress(OSError, *PARSE_ERRORS):
            open_ids = store.list_open_units()
            committed_ids = set(store.list_names(COMMITS))
            unit_ids = self._revisions.keys() & {*open_ids, *committed_ids}
            sample = heapq.nsmallest(_SAMPLED_UNIT_COUNT, unit_ids, key=hash)
            total: collections.Counter[str] = collections.Counter()
            for counts in store.map_concurrently(
                lambda unit_id: self._read_unit_counts(unit_id, unit_id in committed_ids), sample
            ):
                total.update(counts)
            for name, count in total.items():
                self._counts[name] = max(self._counts[name], count * len(unit_ids) // len(sample))

    def _read_unit_counts(self, unit_id: str, is_committed: bool) -> collections.Counter[str]:
        total: collections.Counter[str] = collections.Counter()
        for name in [unit_id] if is_committed else self._store.list_part_records(unit_id):
            if name not in self._counts_by_record:
                if is_committed:
                    record = self._store.find_commit(unit_id, self._revisions[unit_id])
                else:
                    record = self._store.read_part_record(name)
                self._counts_by_record[name] = _get_progress_counts(record) if record else {}
            total.update(self._counts_by_record[name])
        return total


def _get_progress_counts(record: CommitRecord) -> dict[str, int]:
    counts = record.counts
    return {
        "input_bytes": counts["input_bytes"],
        "tokens": counts["tokens"] + counts["spilled_tokens"],
    }
