"""The stored form of the archive, which holds the records of old work units."""

import msgspec

from transforms.encoding.fingerprints import FileFingerprint
from transforms.encoding.tasks import PartId, WorkUnit, is_planned
from transforms.formats.input_file import InputFile
from transforms.state.records import CommitRecord


class KnownFile(msgspec.Struct, frozen=True, omit_defaults=True):
    """A planned file, with all that is stored about its content."""

    file: InputFile
    fingerprint: FileFingerprint | None = None
    creation_id: str | None = None


class ArchivePage(msgspec.Struct, frozen=True):
    """Archived work. A page is written once.

    Attributes:
        relocated_files: Files of earlier pages that were found again at another path or version.
    """

    units: tuple[WorkUnit, ...] = ()
    commits: tuple[CommitRecord, ...] = ()
    relocated_files: tuple[KnownFile, ...] = ()

    def list_units(self) -> list[tuple[WorkUnit, CommitRecord]]:
        commits = {commit.name: commit for commit in self.commits}
        return [(unit, commits[unit.unit_id]) for unit in self.units]


class ManifestPages(msgspec.Struct, frozen=True):
    """A summary of all pages of the manifest.

    Attributes:
        sha256: A chained hash, in which each page is hashed together with the previous hash.
        splits: The totals of the shards that the pages list.
    """

    count: int = 0
    sha256: str = ""
    splits: dict[str, dict[str, int]] = {}


class ArchiveIndex(msgspec.Struct, frozen=True):
    """The totals of all archive pages. Writing it is what archives the work on a new page.

    Attributes:
        total: The sum of all archived records, with the files that no manifest page lists yet.
        counts_by_source: The counts of each source, by its index.
        last_page_names: The records on the last page, whose files may not be deleted yet.
        last_unit_number: All planned units up to this one are archived, except `live_unit_ids`.
    """

    page_count: int = 0
    total: CommitRecord = msgspec.field(default_factory=lambda: CommitRecord(PartId("")))
    counts_by_source: dict[str, dict[str, int]] = {}
    manifest_pages: ManifestPages = ManifestPages()
    last_page_names: frozenset[str] = frozenset()
    last_unit_number: int = -1
    live_unit_ids: frozenset[str] = frozenset()

    def contains(self, name: str) -> bool:
        if is_planned(name) and int(name) <= self.last_unit_number:
            return name not in self.live_unit_ids
        return name in self.last_page_names


def list_known_files(unit: WorkUnit, commit: CommitRecord | None) -> list[KnownFile]:
    fingerprints = {value.input_index: value for value in commit.fingerprints} if commit else {}
    return [
        KnownFile(input_, fingerprints.get(index), unit.creation_id)
        for index, input_ in enumerate(unit.inputs)
        if isinstance(input_, InputFile)
    ]
