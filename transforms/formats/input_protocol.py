"""The interface that a file and a range of Kafka offsets share as the input of a job."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Protocol, Self

from transforms import storage

KAFKA_SCHEME = "kafka://"


class Input(Protocol):
    """An immutable description of some records, as they were when the job listed them."""

    @property
    def url(self) -> str: ...

    @property
    def size(self) -> int:
        """The stored size in bytes, which may be an estimate."""

    @property
    def source(self) -> int:
        """The index of the job's source that reads this input."""

    @property
    def origin(self) -> str:
        """The URL to which the line numbers of the records refer."""

    @property
    def extension(self) -> str:
        """The lower-case extension that selects the default format."""

    @property
    def compression(self) -> str | None: ...

    @property
    def group_key(self) -> Hashable:
        """A key that is equal for inputs that may share a work unit."""

    @property
    def is_repeatable(self) -> bool:
        """Whether every read of an unchanged input returns the same records."""

    @property
    def is_unchanged(self) -> bool:
        """Whether a read would still return the listed records. This may query a store."""

    def partition(self, max_size: int) -> Sequence[Self]:
        """Return inputs of about `max_size` bytes that can be committed separately."""


def are_local(inputs: Iterable[Input]) -> bool:
    return all(storage.is_local(input_.url) for input_ in inputs)


def format_position(origin: str, line: int) -> str:
    return f"at offset {line}" if origin.startswith(KAFKA_SCHEME) else f"on line {line}"
