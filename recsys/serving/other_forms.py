"""The rows that an export is checked on, in the other forms in which they may reach it."""

import io
from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd
import pyarrow as pa

from recsys.data.reading.typed import export_inputs
from recsys.serving.signature import InputSpec


def other_forms(stored: pa.Table, specs: Sequence[InputSpec]) -> Iterator[tuple[str, dict[str, list[Any]]]]:
    """Yields each form in words, and the export's inputs. `stored` has the columns with the types of their file."""
    frame = stored.to_pandas(types_mapper=lambda kind: pd.ArrowDtype(kind) if pa.types.is_integer(kind) else None)
    # MLflow takes a column apart and puts it together again, which changes its type.
    frames = {"a DataFrame that goes through MLflow": pd.DataFrame({name: list(frame[name]) for name in frame})}
    kinds = (
        getattr(kind, "value_type", kind) if pa.types.is_dictionary(kind) else kind for kind in stored.schema.types
    )
    typed = [name for name, kind in zip(frame, kinds, strict=True) if _has_many_spellings(kind)]
    if typed := [spec.column for spec in specs if spec.column in typed and spec.dtype == "string"]:
        text = io.StringIO(frame[typed].to_csv())
        texts = pd.read_csv(text, dtype=str, keep_default_na=False, header=0, names=["", *typed], index_col=0)
        frames["the text that pandas writes"] = frame.assign(**{name: texts[name].to_numpy() for name in typed})
    for form, own in frames.items():
        arrays = export_inputs(own, [spec._asdict() for spec in specs])
        yield form, {name: values.tolist() for name, values in arrays.items()}


def _has_many_spellings(kind: pa.DataType) -> bool:
    return bool(pa.types.is_temporal(kind) or pa.types.is_decimal(kind) or kind in (pa.float64(), pa.bool_()))
