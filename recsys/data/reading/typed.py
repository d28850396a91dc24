"""Typed values to the text that a CSV file would hold, from which every id and number is then read.

Parquet files and DataFrames both come through `as_text`. Each export carries a copy of this file, so it imports nothing
of recsys.
"""

import collections
import decimal
import re
import uuid
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

PADDING = " \t\u00a0\ufeff"
ONE_ID = r"^[\pL\pN_.-]*$"  # text that no usual separator could have joined
NOT_BY_COMMAS = r"[;|]|[^,\s]\s+[^,\s]"  # a list of numbers in which a comma could only be a decimal one
_COARSE = 2**-6  # a multiple of it may as well be a float64 as a widened float32, so it keeps its exact value
_TEXT = pa.large_string()


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType | pa.ListViewType)


def as_text(values: pa.Array, is_id: bool = False, event_separator: str | None = None) -> pa.Array:
    """Returns text, or lists of text, with null for NaN. Raises ValueError where programs agree on no spelling.

    `event_separator` joins the inner lists of a history whose events are bags.
    """
    if isinstance(values, pa.ChunkedArray):
        values = values.combine_chunks()
    if not is_list(values.type):
        return _scalars(values, is_id)
    ends = np.cumsum(pc.list_value_length(values).fill_null(0).to_numpy(), dtype=np.int64)
    if event_separator and is_list(values.type.value_type):
        items = pa.array([_event(bag, event_separator) for bag in as_text(values.flatten(), is_id).to_pylist()], _TEXT)
    else:
        items = _scalars(values.flatten(), is_id)
    return pa.LargeListArray.from_arrays(np.r_[0, ends], items, mask=values.is_null())


def _event(item: Any, separator: str | None) -> str:
    """An event without an id keeps its place in a history, as a blank."""
    if isinstance(item, list):
        if not separator:
            raise ValueError("lists of lists, but the model reads one id for each event")
        item = separator.join(filter(None, item)) or None
    return " " if item is None else item


def _scalars(values: pa.Array, is_id: bool) -> pa.Array:
    kind = values.type
    if pa.types.is_dictionary(kind):
        return _scalars(values.dictionary_decode(), is_id)
    if isinstance(kind, pa.UuidType):
        return pa.array([one and str(one) for one in values.to_pylist()], _TEXT)
    if pa.types.is_floating(kind):
        return _floats(values, is_id)
    if pa.types.is_duration(kind):
        raise ValueError("durations, which each program writes its own way; save them as numbers")
    if isinstance(kind, pa.BaseExtensionType) and not isinstance(kind, pa.JsonType):
        raise ValueError(f"{kind}, not numbers, text, times or lists of them")
    try:
        text = values.cast(_TEXT)
    except pa.ArrowInvalid as error:
        cause = "times in an unknown zone" if pa.types.is_timestamp(kind) else "bytes that are not UTF-8 text"
        raise ValueError(cause) from error
    except pa.ArrowNotImplementedError as error:
        raise ValueError(f"{kind}, not numbers, text, times or lists of them") from error
    if pa.types.is_timestamp(kind):  # as pandas writes one, whatever the unit
        text = pc.replace_substring_regex(text, r"(?:(\.(?:\d{3})*?\d{3})|\.)(?:000)*(Z|[-+]\d{4})?$", r"\1\2")
        text = pc.replace_substring(pc.replace_substring_regex(text, r"\.000(\D|$)", r"\1"), "Z", "+0000")
        text = pc.replace_substring_regex(text, r"([-+]\d\d)(\d\d)$", r"\1:\2")
    return text


def _floats(values: pa.Array, is_id: bool) -> pa.Array:
    """A float too large to hold every whole number gets an exponent: it is the same number, but no longer an id."""
    numbers = values.to_numpy(zero_copy_only=False)
    size = np.abs(numbers, dtype=np.float64).clip(max=1e308)
    whole, inexact = size == np.floor(size), size >= 2.0 ** (np.finfo(numbers.dtype).nmant + 1)
    if is_id and numbers.dtype == np.float16 and (~whole & ~np.isnan(size)).any():
        raise ValueError("16-bit fractions, which each program writes its own way; as ids, save them as text")
    text = pa.array(numbers, mask=np.isnan(size)).cast(_TEXT)
    if not is_id and numbers.dtype == np.float32 and (coarse := (size >= 1024) & (np.fmod(size, _COARSE) == 0)).any():
        text = pc.replace_with_mask(text, coarse, pa.array(numbers[coarse].astype(np.float64)).cast(_TEXT))
    if (exact := whole & ~inexact).any():
        digits = pa.array(numbers[exact].astype(np.int64)).cast(_TEXT)
        text = pc.replace_with_mask(text, exact, pc.utf8_replace_slice(digits, 99, 99, ".0"))
    if (long := ~whole & (size >= 1e10)).any():  # Arrow gives these an exponent
        text = pc.replace_with_mask(text, long, pa.array(map(repr, numbers[long].tolist()), _TEXT))
    if inexact.any():
        text = pc.replace_with_mask(
            text, inexact, pc.replace_substring_regex(text.filter(inexact), r"^-?\d+$", r"\0e+00")
        )
    return text


def export_inputs(frame: Any, inputs: Sequence[Mapping[str, Any]]) -> dict[str, NDArray[Any]]:
    """Returns an export's arguments for a pandas DataFrame. `inputs` is what assets.extra/inputs.json lists."""
    arguments = {}
    for spec in inputs:
        try:
            arguments[spec["name"]] = _argument(frame[spec["column"]], spec)
        except ValueError as error:
            raise ValueError(f"{spec['column']} holds {error}") from None
    return arguments


def _argument(column: Any, spec: Mapping[str, Any]) -> NDArray[Any]:
    is_id, event_separator = spec["dtype"] != "float64", spec.get("event_separator")
    if spec.get("as_printed") and spec["dtype"] == "string":
        pairs = zip(column.array, column.isna(), strict=True)
        cells = [None if is_missing else _printed(cell) for cell, is_missing in pairs]
    elif column.dtype == object:
        cells = objects_as_text(column.tolist(), is_id)
    else:
        cells = as_text(_narrowed(pa.array(column, from_pandas=True), is_id), is_id, event_separator).to_pylist()
    if spec.get("length"):
        return np.array([_vector(cell, spec) for cell in cells], np.float64).reshape(-1, spec["length"])
    if spec.get("is_history") and spec["is_list"]:
        cells = [_events(cell, spec["missing_values"], event_separator) for cell in cells]
    if spec["is_list"]:
        return _padded(cells, spec["dtype"])
    if separator := spec["separator"]:
        cells = [separator.join(filter(None, cell)) if isinstance(cell, list) else cell for cell in cells]
    if any(isinstance(cell, list) for cell in cells):
        raise ValueError("lists, but the model reads one value a row")
    if spec["dtype"] == "string":
        return np.array([cell or "" for cell in cells], object)
    if is_id:
        return np.array([_whole(cell) for cell in cells], np.int64)
    return np.array([_number(cell, spec["missing_values"]) for cell in cells], np.float64)


def _events(cell: Any, missing_values: Sequence[str], event_separator: str | None) -> Any:
    if isinstance(cell, list):
        return [_event(item, event_separator) for item in cell]
    if not (cell := (cell or "").strip(PADDING)) or cell in missing_values:
        return []
    if event_separator != "|" and ("|" in cell or (event_separator and event_separator in cell)):
        return [item or " " for item in cell.split("|")]
    return cell


def _vector(cell: Any, spec: Mapping[str, Any]) -> list[float]:
    """A missing vector is all NaN."""
    if isinstance(cell, str) and (cell := cell.strip("[]{}() \t\n")):
        usual = r"\s*[;|]\s*|\s+" if re.search(NOT_BY_COMMAS, cell) else ","
        separator = re.escape((spec["separator"] or "").strip()) or usual
        cell = [] if cell in spec["missing_values"] else re.split(separator, cell)
    if cell and len(cell) != spec["length"]:
        raise ValueError(f"a list of {len(cell)} numbers, where {spec['length']} are expected")
    return [_number(item, ()) for item in cell or [None] * spec["length"]]


def _printed(cell: Any) -> Any:
    if isinstance(cell, list | tuple | np.ndarray):
        return [None if item is None or item is np.ma.masked else _printed(item) for item in cell]
    return cell.decode() if isinstance(cell, bytes) else str(cell)


def kind_of(cell: Any) -> tuple[type, bool]:
    """Returns its type, and whether it has a time zone. Arrow would give all times the zone of the first, or none."""
    return type(cell), getattr(cell, "tzinfo", None) is not None


def objects_as_text(cells: list[Any], is_id: bool) -> list[Any]:
    """Converts each type by itself, so that a value's text does not depend on the rows beside it."""
    places, texts = collections.defaultdict(list), list[Any]([None] * len(cells))
    for place, cell in enumerate(cells):
        if cell is not np.ma.masked:  # a null in a list from DuckDB
            places[kind_of(cell)].append(place)
    for (kind, _), own in places.items():
        values = [cells[place] for place in own]
        found: list[Any]
        if issubclass(kind, list | tuple | np.ndarray):
            items = iter(objects_as_text([item for bag in values for item in bag], is_id))
            found = [[next(items) for _ in bag] for bag in values]
        elif kind is np.datetime64:  # Arrow lacks most of its units
            found = [None if np.isnat(one) else str(one + np.timedelta64(0, "s")) for one in values]
        elif kind in (str, int, decimal.Decimal, uuid.UUID):  # Arrow would bound or rescale the numbers
            found = list(map(str, values))
        else:
            try:
                found = as_text(_narrowed(pa.array(values, from_pandas=True), is_id), is_id).to_pylist()
            except (pa.ArrowException, TypeError):
                raise ValueError(f"{kind.__name__}, not numbers, text, times or lists of them") from None
        for place, text in zip(own, found, strict=True):
            texts[place] = text
    return texts


def _narrowed(values: pa.Array, is_id: bool) -> pa.Array:
    """MLflow widens a float32 before we see it, and 1.1 then reads 1.100000023841858. This undoes that."""
    if values.type != pa.float64():
        return values
    wide = values.to_numpy(zero_copy_only=False).copy()
    with np.errstate(over="ignore", invalid="ignore"):
        narrow = wide.astype(np.float32)
        widened = (narrow == wide) & (wide % (1 if is_id else _COARSE) != 0)
    wide[widened] = narrow[widened].astype(str).astype(np.float64)
    return pa.array(wide)


def _padded(cells: list[Any], dtype: str) -> NDArray[Any]:
    texts = pa.array([cell.strip(PADDING) for cell in cells if isinstance(cell, str)], _TEXT)
    if dtype == "string" and len(odd := texts.filter(pc.invert(pc.match_substring_regex(texts, ONE_ID)))):
        raise ValueError(f"text such as {odd[0].as_py()[:40]!r}, but the model reads lists; split it into them")
    bags = [cell if isinstance(cell, list) else [cell] for cell in cells]
    padded = np.full((len(bags), max([1, *map(len, bags)])), "" if dtype == "string" else -1, object)
    for row, bag in zip(padded, bags, strict=True):
        row[: len(bag)] = [item or "" for item in bag] if dtype == "string" else [_whole(item) for item in bag]
    return padded if dtype == "string" else padded.astype(np.int64)


def _whole(text: str | None) -> int:
    try:
        return int(text.removesuffix(".0")) if text else -1
    except ValueError:
        raise ValueError(f"{text!r}, where a whole number is expected") from None


def _number(text: str | None, missing_values: Sequence[str]) -> float:
    if not (text := (text or "").strip(PADDING)) or text in missing_values:
        return np.nan
    try:
        return float({"true": "1", "false": "0"}.get(text.lower(), text))
    except ValueError:
        raise ValueError(f"{text[:40]!r}, where a number is expected") from None
