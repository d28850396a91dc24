"""What a run's folder keeps of its data, besides the encoding. All of it can be written again from that data."""

from pathlib import Path

from recsys import checksums
from recsys.checksums import Damaged
from recsys.data import carried, profile, unseen
from recsys.data.day import Day
from recsys.data.paths import EVENTS
from recsys.data.splits import Splits
from recsys.tracking import run_files

NAMES = unseen.FILE, profile.FILE, EVENTS, carried.COUNTS, run_files.DAY


def names_for(data: Splits) -> list[str]:
    """Returns those of NAMES that a run on this data has."""
    sources = data.encoding.columns, data.encoding.columns, data.events, data.counts, data.day
    return [name for name, source in zip(NAMES, sources, strict=True) if source]


def lacking(run: Path, data: Splits) -> list[str]:
    """Returns those that are missing or damaged."""
    return [name for name in names_for(data) if not _is_intact(name, run, data)]


def _is_intact(name: str, run: Path, data: Splits) -> bool:
    if not (run / name).exists():
        return False
    try:
        if name == unseen.FILE:
            unseen.SeenIds.read(run, data.encoding)
        elif name == profile.FILE:
            profile.Profile.read(run)
        elif name == run_files.DAY:
            read_day(run)
        else:
            checksums.verify(run / name)
    except Damaged:
        return False
    return True


def write(name: str, run: Path, data: Splits, starts_from: Path | None) -> None:
    if name == unseen.FILE:
        known = (path for path in (run / run_files.INHERITED, starts_from) if path and (path / name).exists())
        unseen.SeenIds.of(data, next(map(unseen.SeenIds.read, known), None)).write(run)
    elif name == profile.FILE:
        profile.Profile.of(data.datasets["train"], data.encoding).write(run)
    elif name == run_files.DAY and data.day:
        checksums.write_checked(run / name, data.day.model_dump())
    elif prepared := data.events if name == EVENTS else data.counts:
        carried.store(prepared, run / name)


def read_day(run: Path) -> Day | None:
    path, remedy = run / run_files.DAY, "remove it, which only weakens the check of the next day"
    try:
        return Day(**checksums.read_checked(path, remedy)) if path.exists() else None
    except ValueError:
        raise Damaged(path, "it describes no day", remedy) from None
