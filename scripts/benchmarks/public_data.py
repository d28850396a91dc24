"""Six public data sets, each as `recsys auto` gets it and as tables with declared roles for the baselines."""

from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import polars as pl

SPLITS = "train", "valid", "test"


class Problem(NamedTuple):
    keys: list[str]  # of `recsys auto`
    tables: dict[str, pl.DataFrame]
    label: str
    numbers: list[str]
    bags: dict[str, str]  # with their separators
    ignored: tuple[str, ...] = ()

    def write(self, folder: Path) -> dict[str, Any]:
        """Writes the baselines' tables, and returns the roles of their columns."""
        others = {self.label, *self.numbers, *self.bags, *self.ignored}
        ids = [name for name in self.tables["train"].columns if name not in others]
        kinds = dict.fromkeys(ids, pl.String) | dict.fromkeys(self.numbers, pl.Float64) | {self.label: pl.Int8}
        for split, table in self.tables.items():
            table.cast(kinds, strict=False).write_parquet(folder / f"{split}.parquet")
        return {"label": self.label, "ids": ids, "numbers": self.numbers, "bags": self.bags}


def _read(path: Path, **options: Any) -> pl.DataFrame:
    return pl.read_csv(path, infer_schema=False, **options)


def _at_random(table: pl.DataFrame, seed: int, folder: Path) -> tuple[str, dict[str, pl.DataFrame]]:
    """Deals the rows 70/10/20, and writes them as text, so that recsys infers their roles as it would for a user."""
    (folder / "text").mkdir(exist_ok=True)
    rows, first, second = table.sample(fraction=1, shuffle=True, seed=seed), len(table) * 7 // 10, len(table) * 8 // 10
    tables = dict(zip(SPLITS, (rows[:first], rows[first:second], rows[second:]), strict=True))
    for split, own in tables.items():
        own.write_csv(folder / "text" / f"{split}.csv")
    return f"data.path={folder / 'text'}", tables


def avazu(data: Path, seed: int, folder: Path) -> Problem:
    path, tables = _at_random(_read(data / "train.csv"), seed, folder)
    return Problem([path, "data.label=click"], tables, "click", [], {}, ("id",))


def criteo(data: Path, seed: int, folder: Path) -> Problem:
    numbers = [f"I{i}" for i in range(1, 14)]
    names = ["label", *numbers, *(f"C{i}" for i in range(1, 27))]
    tables = {s: _read(data / f"{s}.tsv", separator="\t", has_header=False, new_columns=names) for s in SPLITS}
    return Problem(["data=criteo_tsv", f"data.path={data}"], tables, "label", numbers, {})


def movielens(data: Path, seed: int, folder: Path) -> Problem:
    path, tables = _at_random(_read(data / "ratings.csv.gz"), seed, folder)
    return Problem([path, "data.label=liked"], tables, "liked", ["age", "release_year", "timestamp"], {"genres": "|"})


def kuairand(data: Path, seed: int, folder: Path) -> Problem:
    outcomes = "long_view", "is_like", "is_follow", "is_comment", "is_forward", "is_hate", "play_time_ms"
    keys = [f"data.path={data / 'log'}", "data.label=is_click", f"data.ignore=[{','.join(outcomes)}]"]
    keys += ["data.time=time_ms", "data.time_zone=Asia/Shanghai", "data.valid_from=2022-05-05"]
    keys += ["data.test_from=2022-05-07"]
    log = pl.concat(map(_read, sorted(data.glob("log/*/*.csv.gz"))))
    for name, key in (("users", "user_id"), ("videos", "video_id")):
        keys += [f"+data.join.{name}.path={data / name}.csv.gz", f"+data.join.{name}.key={key}"]
        log = log.join(_read(data / f"{name}.csv.gz"), key, "left", maintain_order="left")
    starts = [1000 * datetime(2022, 5, day, tzinfo=ZoneInfo("Asia/Shanghai")).timestamp() for day in (5, 7)]
    number = sum(pl.col("time_ms").cast(pl.Int64) >= start for start in starts)
    tables = {split: log.filter(number == i) for i, split in enumerate(SPLITS)}
    numbers = ["duration_ms", "video_duration", "server_width", "server_height", "register_days"]
    numbers += [f"{whose}_user_num" for whose in ("follow", "fans", "friend")]
    return Problem(keys, tables, "is_click", numbers, {"tag": ","}, (*outcomes, "time_ms"))


def census(data: Path, seed: int, folder: Path) -> Problem:
    tables = {split: pl.read_parquet(data / f"{split}.parquet") for split in SPLITS}
    numbers = [name for name, kind in tables["train"].schema.items() if kind.is_numeric()]
    numbers = [name for name in numbers if tables["train"][name].n_unique() > 52 and "code" not in name]
    keys = [f"data.path={data}", "data.label=income_over_50k", "data.ignore=[never_married]"]
    return Problem(keys, tables, "income_over_50k", numbers, {}, ("never_married",))


def frappe(data: Path, seed: int, folder: Path) -> Problem:
    tables = {split: _read(data / f"{split}.csv") for split in SPLITS}
    return Problem([f"data.path={data}", "data.label=label"], tables, "label", [], {})


PROBLEMS: dict[str, Callable[[Path, int, Path], Problem]] = {
    one.__name__: one for one in (avazu, criteo, movielens, kuairand, census, frappe)
}
SPLIT_BY_SEED = "avazu", "movielens"
