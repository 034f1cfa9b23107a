"""Sources that tell their server which records are done with. Those must be on a disk by then."""

import inspect
from typing import Any

import apache_beam as beam
from apache_beam.portability.api import external_transforms_pb2

from transforms.core.errors import UsageError
from transforms.lineage import ancestors


def acknowledges(elements: beam.PCollection[Any]) -> bool:
    """Whether a source does so when its bundle ends. Refuses one that does not even wait for that.

    Transforms are known by name, as each exists in Python and in Java, behind different extras.
    """
    found = False
    for transform in ancestors(elements):
        name = type(transform).__name__
        if name == "ReadFromKafka":
            _refuse_commits(transform)
        found |= name == "ReadFromPubSub" or _finalizes_bundles(transform)
    return found


def _finalizes_bundles(transform: beam.PTransform) -> bool:
    if not isinstance(transform, beam.ParDo):
        return False
    parameters = inspect.signature(transform.dofn.process).parameters.values()
    return any(each.default is beam.DoFn.BundleFinalizerParam for each in parameters)


def _refuse_commits(read: Any) -> None:
    # Beam keeps the settings nowhere else.
    stored = external_transforms_pb2.ExternalConfigurationPayload.FromString(read._payload)
    given = beam.coders.RowCoder(stored.schema).decode(stored.payload)
    commits = {
        "commit_offset_in_finalize": given.commit_offset_in_finalize,
        "enable.auto.commit": given.consumer_config.get("enable.auto.commit", "").lower() == "true",
    }
    for name in (name for name, is_given in commits.items() if is_given):
        raise UsageError(
            f"With {name}, ReadFromKafka commits offsets before their rows are written, so a "
            "restart would lose them. Leave it out and restart from the runner's checkpoints, or "
            "use --input kafka://, which is exactly once."
        )
