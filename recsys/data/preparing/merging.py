"""From the counts of each group of pieces, and those that an earlier run carries over, to a vocabulary.

DuckDB adds up one feature's counts at a time, spilling to the disk, so memory grows with the vocabulary that is kept
and not with the ids that occur.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from recsys.config.features import FeatureSettings
from recsys.data.carried import waiting_path
from recsys.data.engine import Engine, open_engine, write_frames
from recsys.data.preparing.work import WorkContext
from recsys.data.vocabulary import UNSEEN_ROW, Vocabulary
from recsys.errors import RecsysError
from recsys.files import whole_or_absent

MOST_GROWN = 20_000_000  # ids, where there is no max_vocabulary_size
MOST_WAITING = 2_000_000
_DUCKDB_MEMORY = "600MB"


@dataclass(frozen=True)
class MergeJob:
    counts: list[Path]
    category: int
    settings: FeatureSettings
    folder: Path
    earlier: Path | None  # has the vocabulary that grows

    @property
    def most_ids(self) -> int | None:
        return self.settings.max_vocabulary_size or (MOST_GROWN if self.earlier else None)


@dataclass(frozen=True)
class Merged:
    size: int  # of the table
    left_out: int  # ids that are frequent enough, but found no room


def merge_counts(context: WorkContext, job: MergeJob) -> Merged:
    """Gives rows to the keys seen `min_count` times: past the cap to the most frequent, and of equals the lowest."""
    known, least = Vocabulary.read(job.earlier, job.category) if job.earlier else Vocabulary(), job.settings.min_count
    with open_engine(context.folder / "spill", _DUCKDB_MEMORY, threads=1) as engine:
        _add_up(engine, job, known, sums := context.folder / "sums.parquet")
        frequent, rare = engine.whole(f"SELECT count(*) FILTER (count >= {least}), count(*) FROM sums").row(0)
        room, rare = frequent if job.most_ids is None else max(job.most_ids - len(known.keys), 0), rare - frequent
        order = f"ORDER BY count DESC, key LIMIT {room}" if frequent > room else ""
        new = np.sort(engine.whole(f"SELECT key FROM sums WHERE count >= {least} {order}")["key"].to_numpy())
        # Each sighting lets an id wait through one more run.
        order = f"ORDER BY age - count, key LIMIT {MOST_WAITING}" if rare > MOST_WAITING else ""
        (waiting := waiting_path(job.folder, job.category)).parent.mkdir(exist_ok=True)
        with whole_or_absent(waiting) as partial:
            write_frames(
                partial, engine.frames(f"SELECT key, count, age FROM sums WHERE count < {least} {order}"), "zstd"
            )
    sums.unlink()
    if (total := len(known.keys) + len(new)) > 2**31 - 4:
        raise RecsysError(f"a vocabulary would have {total:,} ids, past the limit; set data.max_vocabulary_size")
    (vocabulary := known.grown(new)).write(job.folder, job.category)
    return Merged(vocabulary.size, frequent - len(new))


def _add_up(engine: Engine, job: MergeJob, known: Vocabulary, path: Path) -> None:
    """Makes the view `sums` of the keys that have no row. Their `age` is the number of runs since they were seen."""
    engine.view("counts", *job.counts)
    sightings = f"SELECT key, count, 0 AS age FROM counts WHERE category = {job.category}"
    if job.earlier and (waiting := waiting_path(job.earlier, job.category)).exists():
        engine.view("waiting", waiting)
        sightings += " UNION ALL SELECT key, count, age + 1 FROM waiting"
    frames = engine.frames(f"SELECT key, sum(count)::BIGINT AS count, min(age) AS age FROM ({sightings}) GROUP BY key")
    write_frames(path, (frame.filter(known.rows_of(frame["key"].to_numpy()) == UNSEEN_ROW) for frame in frames))
    engine.view("sums", path)
