"""Typed files are read by bytes, whatever their size on the disk suggests."""

import itertools
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from recsys import RecsysError
from recsys.commands.train import train
from recsys.composition import compose
from recsys.data.reading import sizes
from recsys.data.reading.fields import Span, Wanted
from recsys.data.reading.frames import Frame
from recsys.data.reading.parquet import ParquetFile
from tests.toys import command, load

TEXTS = [None] * 300 + ["a"] * 300 + [letter * 2000 for letter in "xyz"] * 400
TABLE = ["data=table", "data.path=t.parquet", "data.label=y", "data.categorical=[text]"]
COLUMNS = {
    "text": pa.array(TEXTS),
    "views": pa.array(TEXTS, pa.string_view()),
    "categories": pa.array(TEXTS).dictionary_encode(),
    "lists": pa.array([text and [text[:1000], text[1000:]] for text in TEXTS]),
}
ENCODINGS = {
    "dictionary": {},
    "plain": {"use_dictionary": False},
    "delta": {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"},
}


@pytest.mark.parametrize(
    ("kind", "encoding"),
    sorted({*itertools.product(COLUMNS, [*ENCODINGS, "frame"])} - {("categories", "delta")}),  # which Arrow cannot read
)
def test_no_chunk_is_far_past_the_bytes_and_none_is_lost(monkeypatch, kind, encoding):
    monkeypatch.setattr(sizes, "CHUNK_BYTES", 50_000)
    monkeypatch.setattr(sizes, "_CAUTIOUS_ROWS", 4)
    table, read = pa.table({"text": COLUMNS[kind]}), []
    pq.write_table(table, "t.parquet", row_group_size=1000, **ENCODINGS.get(encoding, {}))
    file = Frame.of(table) if encoding == "frame" else ParquetFile.open(Path("t.parquet"))

    def noted(batches, most, real=sizes.rechunked):
        return real((read.append(batch.nbytes) or batch for batch in batches), most)

    monkeypatch.setattr(sizes, "rechunked", noted)
    parts = [chunk.split().table["c0"] for chunk in file.chunks(Span(), Wanted(["text"], ()))]
    parts = [part.list.join("") if kind == "lists" else part for part in parts]
    assert pl.concat(parts).to_list() == TEXTS
    assert max(part.str.len_bytes().sum() for part in parts) <= 50_000
    assert max(read, default=0) <= 3 * 50_000
    assert len(parts) < 150


def test_a_field_past_the_limit_is_refused_with_its_row_unless_it_is_not_read():
    pl.DataFrame({"y": [0, 1] * 20, "text": ["a"] * 36 + ["b" * (2**20 + 1)] * 4, "id": 1}).write_parquet("t.parquet")
    with pytest.raises(
        RecsysError, match=r"^t\.parquet, row 37: text has 1,048,577 bytes, past the limit of 1,048,576"
    ):
        load(*TABLE)
    assert load(*TABLE, "data.categorical=[id]")[0].datasets["train"].rows == 32


def test_a_list_of_millions_of_numbers_is_refused_before_it_becomes_text():
    pq.write_table(pa.table({"y": [0, 1], "text": [np.zeros(1, np.int8), np.zeros(2**21 + 1, np.int8)]}), "t.parquet")
    with pytest.raises(RecsysError, match=r"row 2: text has 16,777,224 bytes, past the limit of 16,777,216 in a list"):
        load(*TABLE)


def test_id_columns_stay_with_their_rows_where_they_make_the_chunks_shorter(monkeypatch):
    table = pl.DataFrame({"y": np.arange(1800) % 2, "text": np.arange(1800) % 7, "note": TEXTS}).with_row_index()
    table.write_parquet("t.parquet")
    train(compose([*TABLE, "model=logistic", "trainer.max_steps=1", "tracking.mlflow=false", "run_dir=run"]))
    monkeypatch.setattr(sizes, "CHUNK_BYTES", 50_000)
    command("predict", run_dir="run", input="t.parquet", output="out.parquet", id_columns=["index", "note", "text"])
    found = pl.read_parquet("out.parquet")
    assert (found["index"].cast(int).to_list(), found["note"].to_list()) == (list(range(1800)), TEXTS)
    assert found.select("text", "score").n_unique() == 7
