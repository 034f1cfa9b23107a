"""What a job may do with a dataset that its output directory already has."""

import dataclasses
import enum

from transforms.core.errors import UsageError
from transforms.state.job_metadata import JobMetadata


class WriteMode(enum.Enum):
    CREATE = enum.auto()
    """Refuse an existing dataset. This is the default of `WriteShards`."""

    RESUME = enum.auto()
    """Make the dataset match the listed input. This is the default of the command."""

    APPEND = enum.auto()
    """Add new input, and keep the rows of earlier input that is no longer listed."""

    OVERWRITE = enum.auto()
    """Replace a dataset that is finished or cannot be resumed, once the new one is complete."""

    @classmethod
    def from_flags(cls, default: WriteMode, *, append: bool, overwrite: bool) -> WriteMode:
        if append and overwrite:
            raise UsageError("append cannot be combined with overwrite.")
        if append:
            return cls.APPEND
        return cls.OVERWRITE if overwrite else default


@dataclasses.dataclass(frozen=True)
class WriteOptions:
    job: JobMetadata
    mode: WriteMode

    @property
    def allows_missing_inputs(self) -> bool:
        """Whether committed inputs may be absent. A watch allows that even with `--overwrite`."""
        return self.mode is WriteMode.APPEND or self.job.is_unbounded
