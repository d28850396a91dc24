"""The runs that a run descends from. Each keeps the whole list, so that the others may be deleted."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel, TypeAdapter

from recsys.checksums import Damaged, verify
from recsys.config.sources import TextSource
from recsys.data.day import Day
from recsys.data.paths import KEYS, files_of, named_paths
from recsys.data.splits import Splits
from recsys.errors import RecsysError
from recsys.evaluation.metrics import Metrics
from recsys.runs.data_files import read_day
from recsys.runs.folder import RunFolder
from recsys.runs.origin import located_settings
from recsys.tracking import run_files

FILE = "lineage.json"
REMEDY = f"restore it, or remove the folder {run_files.INHERITED} and resume its run, which copies it again"


class Link(BaseModel):
    """One run of a chain."""

    run_dir: str
    data: tuple[str, ...]  # its data.path
    fingerprint: str | None
    day: Day
    weights_step: int | None
    weights_digest: str | None
    before: Metrics | None

    @classmethod
    def of(cls, run: RunFolder, weights_step: int | None, digest: str | None, before: Metrics | None) -> "Link":
        return cls(
            run_dir=str(run.path.resolve()),
            data=getattr(run.read_settings().data, "path", None) or (),
            fingerprint=run.fingerprint,
            day=read_day(run.path) or _day_from_files(run),
            weights_step=weights_step,
            weights_digest=digest,
            before=before and _brief(before),
        )

    def summary(self) -> dict[str, Any]:
        """Returns what result.json says of it."""
        return self.model_dump(mode="json") | {"day": self.day.name}


_LINKS = TypeAdapter(list[Link])


def read_links(folder: Path) -> list[Link]:
    verify(folder, [FILE], REMEDY)
    try:
        return _LINKS.validate_json((folder / FILE).read_bytes())
    except FileNotFoundError:
        raise Damaged(folder / FILE, "it is missing", REMEDY) from None
    except ValueError:
        raise Damaged(folder / FILE, "it is cut off, or no list of runs", REMEDY) from None


def write_links(folder: Path, links: list[Link]) -> None:
    (folder / FILE).write_bytes(_LINKS.dump_json(links, indent=1))


def day_warnings(data: Splits, paths: Sequence[str], earlier: Sequence[Link]) -> Iterator[str]:
    """Says if the new rows are those of an earlier run, or older than the last one's."""
    day, last = data.day or Day(), earlier[-1]
    named = _described(paths, day)
    if same := [one for one in earlier if day.repeats(one.day) or one.fingerprint == data.fingerprint]:
        yield (
            f"warning: {named} was given already, in whole or in part, to {same[-1].run_dir}. Those rows are learnt "
            "twice, and flatter `before`"
        )
    elif day.is_older_than(last.day):
        yield f"warning: {named} is older than {_described(last.data, last.day)}, the last day, of {last.run_dir}"


def _described(paths: Sequence[str], day: Day) -> str:
    text = ", ".join(paths[:3]) + ", ..." * (len(paths) > 3) or "the generated data"
    return f"{text} ({day.span})" if day.span else text


def _brief(metrics: Metrics) -> Metrics:
    """Leaves out the bulky metrics, since a lineage may list years of days."""
    kept = {key: value for key, value in metrics.items() if key not in ("calibration", "gate", "valid", "test")}
    return kept | ({"tasks": {name: _brief(own) for name, own in kept["tasks"].items()}} if "tasks" in kept else {})


def _day_from_files(run: RunFolder) -> Day:
    """Returns the day of a run of format 1, which recorded none, from those of its files that are untouched since."""
    began = (run.path / run_files.PROVENANCE).stat().st_mtime
    with contextlib.suppress(RecsysError, OSError):
        if isinstance(data := located_settings(run).data, TextSource):
            files = files_of(named_paths(data)["train"], KEYS["train"])
            return Day.of_files([path for path in files if path.stat().st_ctime <= began])
    return Day()
