"""What a run carries over to the data of the one that continues it: its encoding, counts of rare ids, and events."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from recsys import checksums
from recsys.data.cache import digest_files, fingerprint
from recsys.data.day import Day
from recsys.data.encoding import encoding_digest
from recsys.data.paths import EVENTS
from recsys.files import remove, sync, whole_or_absent

COUNTS = "id_counts"  # a folder, in the cache and in a run


def waiting_path(parent: Path, number: int) -> Path:
    """Returns the file with the counts of a vocabulary's keys that are still too rare for a row."""
    return parent / COUNTS / f"waiting-{number}.parquet"


@dataclass(frozen=True)
class Carried:
    """What the data of a run with `continue_from` takes over from the earlier run."""

    folder: Path  # has that run's encoding, counts and events
    days: tuple[Day, ...]  # of the earlier runs, the first one first
    stored_sides: tuple[str, ...] = ()  # the joins that take the stored table

    @property
    def complete_from(self) -> int | None:
        return self.days[-1].complete_from

    def identity(self) -> list[object]:
        """Returns its share of the cache's key, which does not depend on where it lies. Damage is refused."""
        digests = [encoding_digest(self.folder), *(_verified(self.folder / name) for name in (COUNTS, EVENTS))]
        return [*digests, fingerprint(*(day.model_dump_json() for day in self.days)), self.stored_sides]


def store(source: Path, target: Path) -> None:
    """Copies a folder of counts or events, and adds their checksums."""
    remove(target)
    with whole_or_absent(target) as partial:
        shutil.copytree(source, partial, ignore=shutil.ignore_patterns("*.partial"))
        checksums.seal(partial)
        for path in partial.iterdir():
            sync(path)


def _verified(folder: Path) -> str:
    checksums.verify(folder, remedy="resume that run to write it again, or continue from an earlier one")
    return digest_files(sorted(folder.glob("*.parquet")))
