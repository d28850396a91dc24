"""Rows divided by the values of a column, and the metrics of each part."""

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from recsys.data.batch import Batch
from recsys.data.columns import Category, Columns
from recsys.data.events.parts import with_needs
from recsys.data.reading.keys import bag_items
from recsys.data.reading.spelling import spelt
from recsys.data.reading.values import key_category
from recsys.evaluation.metrics import Metrics, merged, metric_at
from recsys.tasks.task import Task, merit, path_of

Segments = dict[str, NDArray[np.integer]]  # the rows of each, by its name

_MOST_VALUES, _MOST_UNCUT = 50, 31  # the days of a month stay apart
_FEWEST_ROWS, _LEAST_SHARE = 30, 0.05  # a value that has neither is rare
_FEWEST_RANKED_ROWS, _LEAST_RANKED_SHARE, _WORST = 50, 0.005, 10
_MOMENT = r"^[0-9]{4}-[0-9]{2}-[0-9]{2}( [0-9:.]+)?$"


def segments_of(text: pl.Series, name: str, columns: Columns, quantiles: int) -> Segments:
    """A value has the one spelling that an id has. A row with a bag is in the segment of each of its ids."""
    category = next((one for one in columns.categories if one.name.casefold() == name.casefold()), None)
    is_bag = text.dtype.is_nested() or bool(category and category.is_bag)
    if is_bag:
        items = bag_items(text, category or Category(name, "text", True), columns.missing_in(name))
        items = items.filter(pl.col("id").is_not_null() | (pl.col("id").count().over("row") == 0))
    else:
        items = pl.DataFrame({"id": text}).with_row_index("row")
    distinct = items["id"].unique().drop_nulls()
    spellings = spelt(distinct, key_category(name))
    if name in columns.numbers and (marks := columns.missing_numbers(name)):
        spellings = spellings.set(spellings.cast(pl.Float64, strict=False).is_in(marks).fill_null(False), None)
    items = items.with_columns(pl.col("id").replace(distinct, spellings))
    items = items.unique(maintain_order=True) if is_bag else items
    missing, items = items.filter(pl.col("id").is_null())["row"].to_numpy(), items.drop_nulls("id")
    of_rows = (*with_needs(columns).keys, columns.group or "")
    is_id = is_bag or category is not None or name.casefold() in map(str.casefold, of_rows)
    order = _ordered(items["id"])
    if order is not None and not is_id and order.n_unique() > _MOST_UNCUT:
        segments = _by_quantile(items.with_columns(order=order), quantiles)
    else:
        segments = _by_value(items.with_columns(order=order), len(text))
    return segments | ({_free("missing", segments): missing} if len(missing) else {})


def _ordered(values: pl.Series) -> pl.Series | None:
    """Returns what sorts them, if they are all numbers or all times."""
    if not (whole := values.cast(pl.Int128, strict=False)).null_count():
        return whole
    if (numbers := values.cast(pl.Float64, strict=False)).is_not_nan().fill_null(False).all():
        return numbers
    return values if values.str.contains(_MOMENT).all() else None


def _by_quantile(items: pl.DataFrame, quantiles: int) -> Segments:
    """Equal values stay together. A segment is named after its least and its greatest."""
    items = items.sort("order", "row")
    ranks = items["order"].rle_id().to_numpy()
    at = ranks[np.arange(1, quantiles) * len(items) // quantiles]
    often = at[np.flatnonzero(np.diff(at, prepend=0) == 0)]  # a value that fills a quantile is a segment of its own
    bounds = np.unique([0, *ranks.searchsorted(at), *ranks.searchsorted(often, "right"), len(items)]).tolist()
    ends = [(items["id"][start], items["id"][stop - 1]) for start, stop in itertools.pairwise(bounds)]
    names = _briefly(ends) if items["order"].dtype.is_float() else ends
    return {
        least if own[0] == own[1] else f"{least} to {greatest}": np.sort(items["row"][start:stop].to_numpy())
        for (least, greatest), own, (start, stop) in zip(names, ends, itertools.pairwise(bounds), strict=True)
    }


def _briefly(ends: list[tuple[str, str]]) -> list[tuple[str, str]]:
    """Rounds fractions to the fewest digits, from four, that tell the segments apart."""

    def rounded(text: str, digits: int) -> str:
        value = float(text)
        if value.is_integer() or math.isinf(value):
            return text
        return f"{value:.{max(digits, len(str(int(abs(value)))))}g}"

    tried = (
        [(rounded(least, digits), rounded(greatest, digits)) for least, greatest in ends] for digits in range(4, 18)
    )
    return next((own for own in tried if len({least for least, _ in own}) == len(ends)), ends)


def _by_value(items: pl.DataFrame, rows: int) -> Segments:
    """Numbers and times come in their order, and other values by how many rows they have."""
    groups = (
        items.group_by("id").agg("row", pl.len(), pl.col("order").first()).sort(-pl.col("len").cast(pl.Int64), "id")
    )
    count = min(_MOST_VALUES, int((groups["len"] >= min(_FEWEST_ROWS, _LEAST_SHARE * rows)).sum()))
    kept = groups[:count] if groups["order"].dtype == pl.Null else groups[:count].sort("order", maintain_order=True)
    segments = {value: own.to_numpy() for value, own in zip(kept["id"], kept["row"], strict=True)}
    if count < len(groups):
        segments[_free("other", groups["id"])] = np.unique(groups[count:]["row"].explode().to_numpy())
    return segments


def _free(word: str, taken: Any) -> str:
    """Returns the word in parentheses, and in more if some value looks like that."""
    name = f"({word})"
    return _free(name, taken) if name in taken else name


def measure_segments(segments: Segments, task: Task, truth: Batch, logits: NDArray[np.float32]) -> dict[str, Metrics]:
    found = {}
    for name, rows in segments.items():
        own = truth.take(rows)
        metrics = task.measure(own.labels, logits[rows], own.weights, own.groups)
        metrics = merged(metrics, task.standard_errors(own.labels, logits[rows], own.weights))
        found[name] = without_calibration(task.with_notes(metrics, own.groups is not None))
    return found


def without_calibration(metrics: Metrics) -> Metrics:
    kept = ((key, value) for key, value in metrics.items() if key != "calibration")
    return {key: without_calibration(value) if isinstance(value, dict) else value for key, value in kept}


def worst_segments(
    by_column: Mapping[str, Mapping[str, Metrics]], whole: Metrics, task: str, metric: str
) -> list[Metrics]:
    """Returns those in which one task's metric is worst, after each is given the benefit of three standard errors."""

    def of(metrics: Metrics, key: str) -> Any:
        return metric_at(metrics, path_of(task, key))

    def worse() -> Iterator[tuple[float, Metrics]]:
        fewest = max(_FEWEST_RANKED_ROWS, _LEAST_RANKED_SHARE * of(whole, "rows"))
        for column, segments in by_column.items():
            for value, own in segments.items():
                score, error = of(own, metric), of(own, f"{metric}_standard_error")
                if error is None or not fewest <= of(own, "rows") < of(whole, "rows"):
                    continue
                if (gap := merit(path_of(task, metric), of(whole, metric) - score)) > 0:
                    scores = {"metric": path_of(task, metric), "score": score, "standard_error": error}
                    scores |= {key: of(own, key) for key in ("rows", "mean_prediction", "mean_label")}
                    yield gap - 3 * error, {"column": column, "value": value, **scores}

    return [segment for _, segment in sorted(worse(), key=lambda pair: -pair[0])[:_WORST]]
