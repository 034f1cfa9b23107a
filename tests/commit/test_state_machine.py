"""Any sequence of faults and changes leaves a whole dataset with each record once, or a refusal."""

import collections
import contextlib
import json
import shutil

import pytest
from hypothesis import HealthCheck, Phase, settings, stateful
from hypothesis import strategies as st

from tests.command import Command
from tests.support.numbered_records import list_shards, read_directory_numbers
from tests.support.paused_run import pause_run
from tests.support.restart_harness import JOBS, RestartHarness, snapshot_directory
from transforms.core.errors import SupersededError

SHARED_NUMBERS = range(3)  # Every file of a deduplicated job also has these records.
USER_FILES = [
    "notes.txt",
    "train/data-900000.parquet",
    "train/data-000003.parquet",
    "rejected/a.txt",
]

indices = st.integers(0, 1000)
modes = st.sampled_from([(), (), ("--append",), ("--append",), ("--overwrite",)])


class OutputMachine(stateful.RuleBasedStateMachine):
    """The model has the records of each version of each input, and those that readers last saw."""

    def __init__(self, job, directory, capsys):
        super().__init__()
        self.patch = pytest.MonkeyPatch()
        self.harness = RestartHarness(Command(directory, capsys), self.patch, job)
        self.harness.after_change = self.check_concurrent_reader
        self.is_watch = job == "watched"
        self.shared_numbers = list(SHARED_NUMBERS) if "--dedup" in JOBS[job] else []
        self.next_number = len(SHARED_NUMBERS)
        self.histories = []  # For each input, the set of its own records in each version.
        self.history_by_path = {}
        self.unseen_paths = set()  # Inputs that were moved or edited since the last complete run.
        self.published_numbers = set()
        self.sha256_by_path = {}
        self.user_files = {}
        self.reader_errors = []
        self.is_damaged = False
        self.has_removed_records = False

    @stateful.initialize()
    def add_first_inputs(self):
        self.add_input("jsonl", 40)
        self.add_input("jsonl.gz", 5)

    @stateful.rule(
        extension=st.sampled_from(["jsonl", "jsonl.gz", "parquet"]),
        record_count=st.sampled_from([5, 40, 100]),
    )
    def add_input(self, extension, record_count):
        numbers = self.allocate_numbers(record_count)
        name = f"dt={len(self.histories)}/part-0.{extension}"
        path = self.harness.write(name, [*numbers, *self.shared_numbers])
        self.histories.append([set(numbers)])
        self.history_by_path[path] = self.histories[-1]

    @stateful.rule(index=indices)
    def edit_input(self, index):
        if path := self.select_seen_input(index):
            numbers = [*sorted(self.history_by_path[path][-1])[:-1], *self.allocate_numbers(1)]
            self.harness.write(str(path), [*numbers, *self.shared_numbers])
            self.history_by_path[path].append(set(numbers))
            self.unseen_paths.add(path)
            self.has_removed_records = True

    @stateful.rule(index=indices, keeps_mtime=st.booleans())
    def move_input(self, index, keeps_mtime):
        if path := self.select_seen_input(index):
            target = path.with_name(f"moved-{path.name}")
            (shutil.copy2 if keeps_mtime else shutil.copy)(path, target)
            path.unlink()
            self.history_by_path[target] = self.history_by_path.pop(path)
            self.unseen_paths.add(target)

    @stateful.precondition(lambda self: len(self.history_by_path) > 1)
    @stateful.rule()
    def expire_oldest_input(self):
        path = min(self.history_by_path)
        path.unlink()
        del self.history_by_path[path]
        self.has_removed_records = True

    @stateful.rule(index=indices, kind=st.sampled_from(["delete", "truncate", "zero"]))
    def damage_file(self, index, kind):
        output = self.harness.output
        paths = sorted(path for path in output.rglob("*") if path.is_file())
        paths = [path for path in paths if path not in self.user_files]
        if kind == "zero":  # A rerun checks only the size of a published file.
            paths = [path for path in paths if {"spill", "staged", "done"} & set(path.parts)]
        if any(output.glob(".state/**/history")):  # A rerun does not check archived files.
            paths = [
                p for p in paths if ".state" in p.parts and not {"history", "trace"} & set(p.parts)
            ]
        if paths:
            path = paths[index % len(paths)]
            data = path.read_bytes()
            middle = len(data) // 2
            if kind == "delete":
                path.unlink()
            elif kind == "truncate":
                path.write_bytes(data[:middle])
            else:
                path.write_bytes(
                    data[:middle] + bytes(len(data[middle : middle + 64])) + data[middle + 64 :]
                )
            self.is_damaged = True

    @stateful.rule(name=st.sampled_from(USER_FILES))
    def add_user_file(self, name):
        # This is no precondition, because threads decide it, and Hypothesis needs repeatable draws.
        if self.is_damaged or not self.published_numbers:
            return
        path = self.harness.output / name
        if not path.exists() and name not in self.sha256_by_path:
            self.harness.command.write(path, name)
            self.user_files[path] = name

    @stateful.rule(mode=modes)
    def run_job(self, mode):
        self.run_and_check(mode)

    @stateful.rule(mode=modes, change_count=st.integers(0, 70))
    def kill_job(self, mode, change_count):
        self.run_and_check(mode, crash_after=change_count)

    @stateful.rule(
        mode=modes,
        change_count=st.integers(0, 2),
        within=st.sampled_from(["/done/join", "out/train/", "manifest.json", "claims.json"]),
    )
    def kill_job_near_its_commit(self, mode, change_count, within):
        self.run_and_check(mode, crash_after=change_count, within=within)

    @stateful.rule(mode=modes, write_count=st.integers(0, 40))
    def fill_disk(self, mode, write_count):
        self.run_and_check(mode, fill_disk_after=write_count)

    @stateful.rule(mode=modes, write_count=st.integers(0, 25))
    def start_second_writer(self, mode, write_count):
        with pause_run(self.harness.get_flags(), write_count) as first_run:
            if first_run.is_paused:
                result = self.harness.run(*self.get_valid_flags(mode))
                assert (result.status, "has held the lease" in result.printed) == (2, True)
        self.check_published(keeps_rows=True)

    @stateful.rule(mode=modes, write_count=st.integers(0, 25))
    def resume_stale_worker(self, mode, write_count):
        with pause_run(self.harness.get_flags(), write_count) as stale_run:
            if not stale_run.is_paused:
                self.check_published(keeps_rows=True)
                return
            stale_run.expire_lease()
            self.check_published(keeps_rows=True)
            was_refused = self.run_and_check(mode, is_alone=False).status == 2
            expected_files = snapshot_directory(self.harness.output)
        if was_refused:  # It did not take the lease, so the first run has continued.
            self.check_published(keeps_rows=True)
        else:
            assert isinstance(stale_run.error, SupersededError), stale_run.error
            assert snapshot_directory(self.harness.output) == expected_files

    @stateful.invariant()
    def check_user_files(self):
        assert {path: path.read_text() for path in self.user_files} == self.user_files
        assert self.harness.inputs == sorted(self.history_by_path)
        assert not self.reader_errors

    def teardown(self):
        self.patch.undo()

    def allocate_numbers(self, count):
        self.next_number += count
        return range(self.next_number - count, self.next_number)

    def select_seen_input(self, index):
        """An input that is both moved and edited is a new file, so no input gets both at once."""
        paths = sorted(self.history_by_path.keys() - self.unseen_paths)
        return paths[index % len(paths)] if paths else None

    def get_valid_flags(self, mode):
        takes_new_input = self.harness.job not in ("shuffled", "mixed")
        return () if mode == ("--append",) and not takes_new_input else mode

    def run_and_check(self, mode, is_alone=True, **fault):
        mode = self.get_valid_flags(mode)
        replaces_rows = mode == ("--overwrite",) and not self.is_watch
        files_before = snapshot_directory(self.harness.output)
        result = self.harness.run(*mode, **fault)
        self.check_published(keeps_rows=not replaces_rows)
        if self.harness.has_failed and result.status:
            return result
        if result.status == 0:
            self.check_complete(is_exact=replaces_rows)
            return result
        has_changed_input = self.has_removed_records and not replaces_rows
        takes_no_input = self.harness.job in ("shuffled", "mixed") and not replaces_rows
        assert self.is_damaged or has_changed_input or takes_no_input, result.printed
        if result.status == 2 and is_alone and not self.is_damaged:
            assert snapshot_directory(self.harness.output) == files_before
        if result.status != 2:
            assert "Not all of the input is in the dataset" in result.printed, result.printed
        if not self.is_damaged and mode == ("--append",):  # Expired input is no reason.
            assert "changed after it was tokenized" in result.printed, result.printed
        return result

    def check_complete(self, is_exact):
        output = self.harness.output
        numbers = read_directory_numbers(output).keys() - set(self.shared_numbers)
        expected = set().union(*(history[-1] for history in self.history_by_path.values()))
        assert numbers == expected if is_exact else numbers >= expected
        self.unseen_paths.clear()
        if self.user_files or self.harness.has_failed:
            return
        assert self.harness.count_records() == read_directory_numbers(output)
        verified = self.harness.command.run("verify", output, "--sample=1")
        assert verified.status == 0, verified.printed
        self.is_damaged = False
        self.has_removed_records &= not is_exact

    def check_published(self, keeps_rows):
        """Each input is there once, in one of its versions, or not at all."""
        try:
            counts = read_directory_numbers(self.harness.output)
        except (OSError, ValueError, AssertionError) as error:
            has_manifest = (self.harness.output / "manifest.json").exists()
            assert self.is_damaged or not (self.published_numbers or has_manifest), error
            if not keeps_rows:
                self.published_numbers = set()
            return
        assert counts == collections.Counter(counts.keys())
        for history in self.histories:
            assert counts.keys() & set().union(*history) in [set(), *history]
        if keeps_rows:
            assert counts.keys() >= self.published_numbers
        self.published_numbers = set(counts)

    def check_concurrent_reader(self):
        """After every change, the manifest's shards exist, and no path has had other content."""
        output = self.harness.output
        if self.is_damaged:
            self.sha256_by_path.clear()
            return
        with contextlib.suppress(FileNotFoundError):
            json.loads((output / "manifest.json").read_bytes())
            for shard in list_shards(lambda path: (output / path).read_bytes()):
                path = output / shard["path"]
                if not path.exists() or path.stat().st_size != shard["size"]:
                    self.reader_errors.append(f"{path} is missing")
                if (
                    self.sha256_by_path.setdefault(shard["path"], shard["sha256"])
                    != shard["sha256"]
                ):
                    self.reader_errors.append(f"{path} has changed")
            return
        if self.published_numbers:
            self.reader_errors.append("The manifest or one of its pages is missing.")


@pytest.mark.parametrize(
    ("job", "example_count"),
    [("plain", 2), *(pytest.param(job, 12, marks=pytest.mark.slow) for job in JOBS)],
)
def test_any_sequence_of_events(job, example_count, tmp_path_factory, capsys, small_archive):
    stateful.run_state_machine_as_test(
        lambda: OutputMachine(job, tmp_path_factory.mktemp(job), capsys),
        settings=settings(
            max_examples=example_count,
            stateful_step_count=16,
            derandomize=True,
            deadline=None,
            phases=[Phase.generate],  # Threads make a replay inexact, so shrinking would not help.
            suppress_health_check=list(HealthCheck),
        ),
    )
