"""Side tables, and their left joins to a log. Rows are matched by the keys of their text, so 17 meets 17.0."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import polars as pl

from recsys.data.columns import Columns, Join
from recsys.data.events.engine import Engine
from recsys.data.events.parts import ColumnPart, key_slots
from recsys.data.parquet_files import write_frames
from recsys.data.paths import EVENTS
from recsys.data.reading.fields import SourceFile
from recsys.data.reading.reader import read_values
from recsys.errors import RecsysError
from recsys.files import whole_or_absent


class Side(NamedTuple):
    join: Join
    path: Path
    slots: list[str]  # those to take


def side_path(parent: Path, number: int) -> Path:
    return parent / EVENTS / f"side-{number}.parquet"


def side_of(whole: Columns, join: Join, path: Path, names: Iterable[str]) -> Side:
    """Returns the side table at `path`, of which only the columns `names` are to be joined."""
    return Side(join, path, list(ColumnPart.of(whole, set(names)).slots.values()))


def write_side(
    engine: Engine, frames: Iterable[pl.DataFrame], path: Path, whole: Columns, join: Join, files: Sequence[SourceFile]
) -> None:
    """Writes one row for each key. Rows without a key match nothing, and those that say the same count once."""
    keys, every = [f"r{i}" for i in range(len(join.key))], path.with_suffix(".all")
    path.parent.mkdir(exist_ok=True)
    write_frames(every, (frame.filter(pl.all_horizontal(pl.col(keys) != 0)) for frame in frames))
    engine.view("every", every)
    twice = f"SELECT {', '.join(keys)} FROM {{}} GROUP BY ALL HAVING count(*) > 1 ORDER BY ALL LIMIT 1"
    rows = "(SELECT * EXCLUDE (file_row_number) FROM every)"
    if len(engine.whole(twice.format(rows))):
        rows = f"(SELECT DISTINCT * FROM {rows})"
        if len(found := engine.whole(twice.format(rows))):
            key, what = f"data.join.{join.name}", example(files, join.right_key, whole, found.row(0))
            raise RecsysError(
                f"{key}: {files[0].path} has a duplicate key: different rows have {what}, and a row of the log can "
                f"take only one; remove all but one, or add a column to {key}.key"
            )
    with whole_or_absent(path) as partial:
        write_frames(partial, engine.frames(f"FROM {rows}", frame_rows(whole)), "zstd")
    every.unlink()


def example(files: Sequence[SourceFile], names: Sequence[str], whole: Columns, keys: Sequence[int] = ()) -> str:
    """Returns the text of the first row with these keys, or with any."""
    columns = ColumnPart.of(whole, (), names).columns
    for values, texts, _ in read_values(files, columns, lambda _: None):
        own = (column == keys[i] if keys else column != 0 for i, column in enumerate(values))
        for row in pl.select(pl.all_horizontal(own)).to_series().arg_true()[:1]:
            return " and ".join(f"{name} {texts[row, columns.names.index(name)][:40]!r}" for name in names)
    return f"no {names[0]}"


def matches(name: str, matched: int, rows: int) -> str:
    return f"data.join.{name}: {share_of(matched, rows)} of the rows have a match ({matched:,} of {rows:,})"


def share_of(part: int, whole: int) -> str:
    return f"{1000 * part // max(whole, 1) / 10:g}%"  # rounded down, so that 100% means all


def frame_rows(whole: Columns) -> int:
    values = (
        len(whole.names) + sum(one.length for one in whole.vectors) + 8 * sum(one.is_bag for one in whole.categories)
    )
    return max(256, (1 << 22) // values)


def joined(engine: Engine, log: Path, whole: Columns, sides: Sequence[Side], order: str) -> Iterator[pl.DataFrame]:
    """Yields the log's rows with each side's slots, and with m0, ..., which say whether it had a row for them."""
    engine.view("log", log)
    selected, tables = ["log.* EXCLUDE (file_row_number)"], ["log"]
    for i, side in enumerate(sides):
        engine.view(f"side{i}", side.path)
        pairs = list(enumerate(key_slots(whole, side.join.key)))
        own = ", ".join([*(f"r{place}" for place, _ in pairs), *side.slots])
        matches = " AND ".join(f"{slot} = t{i}.r{place}" for place, slot in pairs)
        tables.append(f"(SELECT {own} FROM side{i}) t{i} ON {matches}")
        selected += [*(f"t{i}.{slot}" for slot in side.slots), f"t{i}.r0 IS NOT NULL AS m{i}"]
    query = f"SELECT {', '.join(selected)} FROM {' LEFT JOIN '.join(tables)} ORDER BY {order}"
    for frame in engine.frames(query, frame_rows(whole)):
        missing = (frame[slot] for side in sides for slot in side.slots if slot[0] in "kxwg")
        yield frame.with_columns(_filled(column) for column in missing)


def _filled(column: pl.Series) -> pl.Series:
    return column.fill_null([] if column.dtype.is_nested() else False if column.dtype == pl.Boolean else 0)
