"""`plan_resume` on states that are written as tables. These tests touch no file."""

import dataclasses
import functools

import pytest

from tests.command import TOKENIZER
from transforms.commit.input_diff import InputDiff
from transforms.commit.output_scan import OutputState, UnitStatus
from transforms.commit.resume import plan_resume
from transforms.commit.write_mode import WriteMode, WriteOptions
from transforms.core.errors import ConflictError, DamageError
from transforms.encoding.sources import Selection, Share, Source
from transforms.encoding.tasks import PartId, WorkUnit, create_tasks
from transforms.formats.input_file import InputFile
from transforms.formats.reader import Reader
from transforms.passes.schedule import schedule_segments, schedule_selection
from transforms.recipes import recipe_of
from transforms.recipes.settings import settle
from transforms.state.job_metadata import JobMetadata
from transforms.state.job_plan import JobPlan
from transforms.state.records import CommitRecord, SpillFile
from transforms.state.store import StateStore
from transforms.storage import Location

STORE = StateStore(Location("/no/such/directory"))
RESUME, APPEND = WriteMode.RESUME, WriteMode.APPEND
COMMITTED, CORRUPT = UnitStatus.COMMITTED, UnitStatus.CORRUPT
IN_PROGRESS, INVALIDATED = UnitStatus.IN_PROGRESS, UnitStatus.INVALIDATED


@functools.cache
def make_job(kind="plain", max_length=None):
    spec, settings = settle(recipe_of(max_length=max_length), TOKENIZER)
    share = Share(weight=1.0 if kind == "mix" else None)
    return JobMetadata(
        sources=(Source(Reader(settings.recipe.fields, block_size=1000), settings, share=share),),
        settings=settings,
        spec=spec,
        compacted_unit_count=0 if kind == "watch" else None,
        is_unbounded=kind == "watch",
        shuffle=kind == "shuffle",
        selection=Selection(dedup=kind == "dedup"),
    )


def make_file(name, mtime_ns=1):
    return InputFile(f"/in/{name}.jsonl", 1000, mtime_ns)


def make_state(kind, statuses, is_published=False, shard_status=COMMITTED):
    """Has one unit for each letter in `statuses`. A published state has one shard and no parts."""
    job = make_job(kind)
    units = [WorkUnit(f"{n:07}", (make_file(name),)) for n, name in enumerate(statuses)]
    plan = JobPlan().add_units(units)
    unit_statuses = {
        u.unit_id: status for u, status in zip(units, statuses.values(), strict=True) if status
    }
    commits = {}
    for name, status in unit_statuses.items():
        if status in (COMMITTED, CORRUPT):
            part = SpillFile(f".state/spill/{name}.parquet", 10, name, "part", "train", 1, 1)
            parts = [part] if kind != "watch" else []
            commits[name] = CommitRecord(PartId(name), spill_files=parts, span_line_offsets=[0])
    spill_sizes = {
        file.path: file.size for commit in commits.values() for file in commit.spill_files
    }
    if kind == "dedup" and commits:
        for step in schedule_selection(STORE, job, list_tasks(plan), {}).pending_steps:
            commits[step.name] = CommitRecord(PartId(step.name))
            unit_statuses[step.name] = COMMITTED
    if is_published and kind != "watch":
        for schedule in schedule_segments(STORE, job, plan, commits):
            (step,) = schedule.pending_steps
            commits[step.name] = CommitRecord(PartId(step.name))
            unit_statuses[step.name] = shard_status
        plan = plan.close_segment({"train": 1})
        spill_sizes = {}
    published_ids = frozenset(unit.unit_id for unit in units if is_published)
    return OutputState(
        STORE,
        job,
        plan,
        commits,
        unit_statuses,
        spill_sizes,
        published_ids,
        is_published=is_published,
    )


def list_tasks(plan):
    return [task for unit in plan.units for task in create_tasks(unit, [None])]


def resume(state, mode=RESUME, new="", missing="", job=None, **fields):
    inputs = InputDiff(
        state.plan,
        [make_file(name, mtime_ns=2) for name in new],
        missing_inputs=frozenset(map(make_file, missing)),
        selection_tasks=list_tasks(state.plan) if state.job.selection.dedup else [],
        **fields,
    )
    return plan_resume(state, inputs, WriteOptions(job or state.job, mode))


def get_letter(url):
    return url.removeprefix("/in/")[0]


def summarize(resume_plan):
    """Returns the pending, invalidated, dropped and lost work. A shard's step is `*`."""
    plan = resume_plan.plan
    pending = "".join(get_letter(unit.inputs[0].url) for unit in resume_plan.pending_units)
    invalidated = (name[-1] if name.isdigit() else "*" for name in resume_plan.invalidated_names)
    dropped = "".join(map(get_letter, plan.dropped_urls))
    lost = "".join(get_letter(unit.inputs[0].url) for unit in resume_plan.lost_units)
    return pending, "".join(sorted(invalidated)), dropped, lost


TWO_COMMITTED = {"a": COMMITTED, "b": COMMITTED}
FINISHED = {"statuses": TWO_COMMITTED, "is_published": True}
SHARD_LOST = FINISHED | {"shard_status": CORRUPT}
HALF_DONE = {"statuses": {"a": COMMITTED, "b": IN_PROGRESS, "c": None}}
WATCH_DAMAGED = {"statuses": {"a": CORRUPT, "b": COMMITTED}, "is_published": True}

PLANS = {
    # The kind of job, its state, the change; the pending, invalidated, dropped and lost work.
    "finished": ("plain", FINISHED, {}, ("", "", "", "")),
    "interrupted": ("plain", HALF_DONE, {}, ("bc", "", "", "")),
    "new input": ("plain", FINISHED, {"new": "c"}, ("c", "", "", "")),
    "new input while unfinished": ("plain", HALF_DONE, {"new": "d"}, ("bcd", "", "", "")),
    "unfinished input removed": ("plain", HALF_DONE, {"missing": "b"}, ("c", "1", "b", "")),
    "unfinished input repaired": (
        "plain",
        HALF_DONE,
        {"missing": "b", "new": "b"},
        ("bc", "1", "", ""),
    ),
    "damaged record": ("plain", {"statuses": {"a": INVALIDATED}}, {}, ("a", "0", "", "")),
    "lost shard": ("plain", SHARD_LOST, {}, ("ab", "*01", "", "")),
    "append after expiry": (
        "plain",
        FINISHED,
        {"mode": APPEND, "missing": "ab", "new": "c"},
        ("c", "", "", ""),
    ),
    "append, unpublished and expired": (
        "plain",
        HALF_DONE,
        {"mode": APPEND, "missing": "a"},
        ("bc", "", "", ""),
    ),
    "append, lost shard": (
        "plain",
        SHARD_LOST,
        {"mode": APPEND, "missing": "a", "new": "c"},
        ("c", "", "", "a"),
    ),
    "watch plans no file": ("watch", FINISHED, {"mode": APPEND, "new": "c"}, ("", "", "", "")),
    "watch repairs": ("watch", WATCH_DAMAGED, {"mode": APPEND}, ("a", "0", "", "")),
    "watch cannot repair": (
        "watch",
        WATCH_DAMAGED,
        {"mode": APPEND, "missing": "a"},
        ("", "", "", "a"),
    ),
    "unfinished shuffle": ("shuffle", {"statuses": TWO_COMMITTED}, {"new": "c"}, ("c", "", "", "")),
    "dedup adds": (
        "dedup",
        FINISHED,
        {"mode": APPEND, "missing": "a", "new": "c"},
        ("c", "", "", ""),
    ),
    "dedup loses an original": ("dedup", HALF_DONE, {"missing": "c"}, ("ab", "01", "c", "")),
    "unfinished mix restarts": ("mix", HALF_DONE, {"new": "d"}, ("abcd", "01", "", "")),
}

REFUSALS = {
    "expired input": ("plain", FINISHED, {"missing": "a"}, ConflictError, "--append"),
    "changed input": (
        "plain",
        FINISHED,
        {"missing": "a", "new": "a"},
        ConflictError,
        "has changed",
    ),
    "edited input": (
        "plain",
        FINISHED,
        {"mode": APPEND, "edited_files": [make_file("a")]},
        ConflictError,
        "changed after",
    ),
    "other split": (
        "plain",
        FINISHED,
        {"splits": {make_file("a"): "test"}},
        ConflictError,
        "split test",
    ),
    "finished shuffle": (
        "shuffle",
        {"statuses": TWO_COMMITTED},
        {"new": "c"},
        ConflictError,
        "is shuffled",
    ),
    "finished mix": ("mix", FINISHED, {"new": "c"}, ConflictError, "finished mix"),
    "dedup appends to test": (
        "dedup",
        FINISHED,
        {"mode": APPEND, "new": "c", "splits": {make_file("c", 2): "test"}},
        ConflictError,
        "--dedup",
    ),
    "record and input lost": (
        "watch",
        {"statuses": {"a": None}, "is_published": True},
        {"mode": APPEND, "missing": "a"},
        DamageError,
        "cannot be made again",
    ),
}


@pytest.mark.parametrize(("kind", "state", "change", "expected"), PLANS.values(), ids=PLANS)
def test_plans(kind, state, change, expected):
    assert summarize(resume(make_state(kind, **state), **change)) == expected


@pytest.mark.parametrize(
    ("kind", "fields", "change", "error", "cause"), REFUSALS.values(), ids=REFUSALS
)
def test_refusals(kind, fields, change, error, cause):
    state = make_state(kind, **fields)
    if kind == "shuffle":
        state = dataclasses.replace(state, plan=state.plan.close_segment({}))
    with pytest.raises(error, match=cause):
        resume(state, **change)


def test_other_settings_are_refused_with_both_values():
    with pytest.raises(ConflictError, match="max_length was None and is now 9"):
        resume(make_state("plain", **HALF_DONE), job=make_job(max_length=9))


def test_new_input_goes_to_a_new_segment_and_new_shard_numbers():
    plan = resume(make_state("plain", **FINISHED), new="c").plan
    assert [unit.unit_id for unit in plan.open_units] == ["0000002"]
    assert plan.open_segment.first_shard_numbers == {"train": 1}


def test_new_input_waits_for_a_segment_whose_passes_may_have_begun():
    resume_plan = resume(make_state("plain", TWO_COMMITTED), new="c")
    assert resume_plan.has_deferred_inputs
    assert (resume_plan.pending_units, resume_plan.has_pending_steps) == ([], True)


def test_a_changed_unit_gets_a_new_revision():
    plan = resume(make_state("plain", **HALF_DONE), missing="b", new="b").plan
    assert [unit.revision for unit in plan.units] == [0, 1, 0]


def test_a_duplicate_outside_train_calls_for_a_new_generation():
    state = make_state("dedup", **FINISHED)
    assert resume(state, new="c", splits={make_file("c", 2): "test"}) is None
