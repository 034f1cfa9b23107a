"""The one function that runs a job."""

import contextlib

from pipeline import beam_internals, report
from pipeline.console import plural
from pipeline.job import Job
from pipeline.launcher import Launcher
from pipeline.observer import Observer
from pipeline.watch import Watch
from transforms.commit.resume import ResumePlan
from transforms.commit.write_mode import WriteMode
from transforms.core.errors import ExpiredError, IncompleteError, RejectedError
from transforms.dataset import manifest
from transforms.dataset.manifest_files import Manifest
from transforms.dataset.reader import Dataset


def run(
    job: Job, observer: Observer | None = None, held: contextlib.ExitStack | None = None
) -> Dataset | None:
    """Do what is left of a job. A watch continues until it is interrupted.

    Args:
        observer: Is told what happens. Nothing is printed.
        held: Keeps Beam's logs suppressed, for a caller that will end its process without waiting
            for a stopped worker. Otherwise the suppression ends with this call.

    Returns:
        The dataset; None if Beam's flags ask for the job to be validated or staged, not run.
    """
    observer = observer or Observer()
    with (
        contextlib.ExitStack() as stack,
        job.naming_flags(),
        beam_internals.signatures_remembered(),
    ):
        (held or stack).enter_context(beam_internals.silenced())
        launcher = Launcher(job, observer)
        # The lease is acquired after planning, so that a job that is refused changes nothing.
        lease_number = launcher.lease.wait_until_free(observer.notice)
        job, resume_plan = launcher.plan_run(job.options.write_mode)
        previous_manifest = launcher.create_store(resume_plan).find_manifest()
        if launcher.only_prepares:
            launcher.stage_graph(resume_plan)
        if not launcher.only_validates:
            stack.callback(launcher.lease.release)
            launcher.lease.acquire(lease_number)
            resume_plan = launcher.initialize_output(resume_plan)
        observer.started(job)
        if launcher.only_prepares:
            return None
        if job.options.append or job.options.watch:
            observer.notice(*report.format_known_files(resume_plan.known_files))
        if job.options.watch:
            losses = _describe_losses(resume_plan)
            observer.notice(*(f"Error: {message}" for message in losses))
            problems = Watch(launcher, observer, job, resume_plan, losses).run()
        else:
            problems = _describe_losses(launcher.finish(resume_plan))
        dataset = Dataset(job.output_directory.url)
    dataset.run_counts = _count_run(dataset.manifest, previous_manifest, job)
    _validate_complete(dataset, job, problems)
    return dataset


def _describe_losses(resume_plan: ResumePlan) -> list[str]:
    return [
        f"A shard with rows of {unit.inputs[0].url} is missing or damaged, and cannot be made "
        "again, as that input is gone or has changed."
        for unit in resume_plan.lost_units
    ]


def _count_run(current: Manifest, previous: Manifest | None, job: Job) -> dict[str, int]:
    """Return what this run added. Repeating a finished job repeats the result of its last run."""
    counts = manifest.count_added(current["counts"], manifest.get_generation(current), previous)
    if job.options.write_mode is WriteMode.RESUME and not any(counts.values()):
        return current["last_added"]
    return counts


def _validate_complete(dataset: Dataset, job: Job, problems: list[str]) -> None:
    if problems:
        raise IncompleteError(f"Not all of the input is in the dataset. {problems[0]}", dataset)
    if (lost_count := dataset.manifest["counts"]["messages_lost"]) > job.options.max_lost:
        raise ExpiredError(
            f"Up to {plural(lost_count, 'message')} left the topic unread, and --max_lost is "
            f"{job.options.max_lost}. All others are written.",
            dataset,
        )
    assert dataset.run_counts
    if (rejected_count := dataset.run_counts["records_rejected"]) > job.options.max_rejected:
        raise RejectedError(
            f"{plural(rejected_count, 'record')} rejected, and --max_rejected is "
            f"{job.options.max_rejected}. All others are written.",
            dataset,
        )
