"""Tables as people save them."""

import bz2
import csv
import gzip
import io
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml

from recsys import RecsysError
from recsys.config.sources import Table
from recsys.data.reading.fields import Span, Wanted
from recsys.data.reading.table import open_table
from tests.toys import all_rows, as_text, load

HEADER = ["click", "price", "user_id", "site", "tags", "city"]


def make_rows(count=120):
    random = np.random.default_rng(0)
    rows = []
    for _ in range(count):
        tags = "|".join(random.choice(list("abcde"), random.integers(1, 4), replace=False))
        site, city = f"{random.integers(1, 6) * 0xABCDEF1:08x}", random.choice(["Köln", "New York", "Lima"])
        fields = [f"{random.random() * 90 + 1.001:.3f}", str(random.integers(9)), site, tags, str(city)]
        rows.append([str(random.integers(2)), *("" if random.random() < 0.1 else field for field in fields)])
    return rows


ROWS = make_rows()
CLEAN = as_text([HEADER, *ROWS], ",")
WHOLE = [[field or "1" for field in row] for row in ROWS]


@pytest.fixture(params=["divided", "whole"])
def _division(request, divide):
    if request.param == "divided":
        divide(1500, 1100, 500)


def read(content, *overrides, name="t.csv"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return load("data=table", f"data.path={name}", "data.label=click", *overrides)


def column(at, change, rows=ROWS):
    return [[change(field) if i == at and field else field for i, field in enumerate(row)] for row in rows]


def table(rows, separator=",", end="\n"):
    return as_text([HEADER, *rows], separator, end)


def changed(line, at, value):
    return table([*ROWS[: line - 2], [*ROWS[line - 2][:at], value, *ROWS[line - 2][at + 1 :]], *ROWS[line - 1 :]])


def quoted(rows, quoting=csv.QUOTE_MINIMAL):
    text = io.StringIO()
    csv.writer(text, quoting=quoting).writerows(rows)
    return text.getvalue()


def as_parquet(lists=False):
    frame = pd.read_csv(io.StringIO(CLEAN)).astype({"click": bool})
    if lists:
        frame["tags"] = frame["tags"].str.split("|")
    return frame.to_parquet(row_group_size=25)


def labelled(negative, positive):
    return table(column(0, lambda label: [negative, positive][int(label)]))


NOTES = [["note", *HEADER], *([f'row {i},\n"said" so' if i % 3 else str(i), *row] for i, row in enumerate(ROWS))]
FORMS = {
    "tabs": (table(ROWS, "\t"),),
    "semicolons and decimal commas": (table(column(1, lambda price: price.replace(".", ",")), ";"),),
    "quoted decimal commas": (quoted([HEADER, *column(1, lambda x: x.replace(".", ","))]), "data.decimal_comma=true"),
    "another delimiter": (table(ROWS, "^"), "data.delimiter='^'"),
    "two colons": (table(ROWS, "::"), "data.delimiter=::"),
    "two colons, unannounced": (table(ROWS, "::"),),
    "two colons and quotes": (quoted(NOTES).replace(",", "::"), "data.delimiter=::"),
    "ctrl-a": (table(ROWS, "\x01"), "data.delimiter=\x01"),
    "ctrl-a, escaped": (table(ROWS, "\x01"), r"data.delimiter=\001"),
    "ctrl-a, unannounced": (as_text([[one or r"\N" for one in row] for row in ROWS], "\x01"), f"data.columns={HEADER}"),
    "a delimiter of two bytes": (table(ROWS, "§"), "data.delimiter=§"),
    "a mark for one column": (
        table([[*row[:1], row[1] or "-1", *row[2:5], row[5] or "a"] for row in ROWS]),
        *("+data.features.price.missing_values=-1", "+data.features.city.missing_values=[a]"),
    ),
    "bom and crlf": ("\ufeff" + table(ROWS, end="\r\n"),),
    "cr": (table(ROWS, end="\r"),),
    "spaces": (table(ROWS, " , "),),
    "spaces around quotes": (quoted([HEADER, *ROWS], csv.QUOTE_ALL).replace('","', '" , "'),),
    "joined quoted files": (
        "".join("\ufeff" + quoted([HEADER, *rows], csv.QUOTE_ALL) for rows in (ROWS[:9], ROWS[9:])),
    ),
    "spark's escapes": (quoted(NOTES).replace('""', '\\"'), "data.quotes=backslash"),
    "all quoted": (quoted([HEADER, *ROWS], csv.QUOTE_ALL),),
    "a unique column with line breaks": (quoted(NOTES),),
    "pandas": (pd.read_csv(io.StringIO(CLEAN)).to_csv(na_rep="NaN"),),
    "id column": (as_text([["id", *HEADER], *([str(10**19 + i), *row] for i, row in enumerate(ROWS))], ","),),
    "label last": (as_text([[*row[1:], row[0]] for row in [HEADER, *ROWS]], ","),),
    "upper-case hex": (table(column(3, str.upper)),),
    "spaces in bags": (table(column(4, lambda tags: tags.replace("|", " | "))),),
    "blank lines": ("\n" + table(ROWS, end="\n\n") + ",,,,,\n \n",),
    "title": ("Clicks, by day\n\n" + CLEAN,),
    "joined files": (table(ROWS[:50]) + "\ufeff" + table(ROWS[50:]),),
    "no header": (as_text(ROWS, ","), f"data.columns={HEADER}"),
    "header and names": (CLEAN, f"data.columns={HEADER}"),
    "trailing separator": (table(ROWS, end=",\n"),),
    "trailing separator under the header": (table([]) + as_text(ROWS, ",", ",\n"),),
    "stripped tabs": ("".join("\t".join(row).rstrip() + "\n" for row in [HEADER, *ROWS]),),
    "no last line break": (CLEAN[:-1],),
    "-1/1": (labelled("-1", "+1"),),
    "0.0/1.0": (labelled("0.0", "1.0"),),
    "true/false": (labelled("FALSE", "True"),),
    "yes/no": (labelled("No", "Yes"),),
    "click/no_click": (labelled("no_click", "click"),),
    "other words": (labelled("ham", "spam"), "data.positive_label=spam"),
    "t.csv.gz": (gzip.compress(CLEAN[:999].encode()) + gzip.compress(CLEAN[999:].encode()),),
    "t.zst": (pa.compress(CLEAN.encode(), "zstd", asbytes=True),),
    "t.bz2": (bz2.compress(CLEAN.encode()),),
    "t.parquet": (as_parquet(),),
    "t.lists": (as_parquet(lists=True),),
}


@pytest.mark.usefixtures("_division")
@pytest.mark.parametrize("form", FORMS)
def test_a_table_as_people_save_it_gives_the_same_rows(form):
    clean, _ = read(CLEAN, name="clean.csv")
    data, said = read(*FORMS[form], name=form if form.startswith("t.") else "t.csv")
    assert (data.schema, data.fingerprint) == (clean.schema, clean.fingerprint)
    np.testing.assert_equal(vars(all_rows(data.datasets["train"])), vars(all_rows(clean.datasets["train"])))
    assert any(line.startswith("warning") for line in said) == (form in ("title", "stripped tabs"))


def test_rows_worked_by_hand():
    text = "click,price,city,tags\n1,1,b,x|y\n0,3,a,\n0,,b,y\n1,5,new,z|x|y\n"
    declared = ["data.dense=price", "data.categorical=[city,tags]", "+data.features.tags.separator='|'"]
    data, _ = read(text, *declared, "data.valid_range=[3,4]")
    train, valid = (all_rows(data.datasets[split]) for split in ("train", "valid"))
    assert (train.dense[:, 0].tolist(), valid.dense[:, 0].tolist()) == ([-1, 1, 0], [3])
    (b, x, y), a = train.ids[0, :3], train.ids[1, 0]
    assert {a, b} == {x, y} == {2, 3}
    assert [*train.ids.tolist(), *valid.ids.tolist()] == [[b, x, y, -1], [a, 0, -1, -1], [b, y, -1, -1], [1, 1, x, y]]
    cut, _ = read(text, *declared, "data.valid_range=[3,4]", "+data.features.tags.keep_first=2")
    assert all_rows(cut.datasets["valid"]).ids.tolist() == [[1, 1, x]]


def test_what_is_inferred_is_printed_as_config_that_gives_the_same_rows():
    rows = [[f"r{i}", str(1_700_000_000 + 7 * (i % 100)), *row] for i, row in enumerate(ROWS)]
    data, said = read(as_text([["row", "time", *HEADER], *rows], ","))
    (printed,) = (line for line in said if "Inferred" in line)
    assert "different in every row: row\n" in printed
    assert yaml.safe_load(printed)["data"] == {
        "dense": ["time", "price"],
        "categorical": ["user_id", "site", "tags", "city"],
        "features": {"tags": {"separator": "|"}},
    }
    assert printed in load("data=table", "data.path=t.csv", "data.label=click")[1]
    declared = ["data.dense=[time,price]", "data.categorical=[user_id,site,tags,city]"]
    again, said = load(
        "data=table", "data.path=t.csv", "data.label=click", *declared, "+data.features.tags.separator='|'"
    )
    assert again.fingerprint == data.fingerprint
    assert said[-1] == "Columns that are not declared, and so not read: row"


def test_a_column_may_have_its_own_marks_of_missing_values():
    text = "click,country,city,since,price\n" + "1,NA,NA,1970-01-01 00:00:00,0\n0,DE,0,2024-01-02,2.5\n" * 5
    marks = {"country": "[]", "since": "[1970-01-01]", "price": "[0]"}
    data, _ = read(text, *(f"+data.features.{name}.missing_values={own}" for name, own in marks.items()))
    rows = all_rows(data.datasets["train"])
    assert (rows.ids[:2] > 0).tolist() == [[True, False, False], [True, True, True]]
    assert data.encoding.numbers[0].mean == 2.5


def test_a_delimiter_within_quotes_and_a_backslash_outside_them_are_text():
    Path("t.csv").write_text('click::a::b\n1::"x::y"::\\N\n0::"\\""::c:\\d\n')
    file = open_table(Path("t.csv"), Table(delimiter="::", quotes="backslash"), "click", print)
    (chunk,) = file.chunks(Span(), Wanted(["a", "b"], ["\\N"]))
    assert chunk.split().table.select("c0", "c1").rows() == [("x::y", None), ('"', "c:\\d")]


def test_columns_are_found_by_name_in_each_file():
    Path("set").mkdir()
    Path("set/README.txt").write_text("not data")
    Path("set/train.csv").write_text(CLEAN)
    Path("set/valid.tsv").write_text(as_text([[name.upper() for name in HEADER[::-1]], *(row[::-1] for row in ROWS)]))
    Path("set/test.parquet").write_bytes(as_parquet())
    data, _ = load("data=table", "data.path=set", "data.label=click")
    train, *others = map(all_rows, data.datasets.values())
    assert len(others) == 2
    for other in others:
        np.testing.assert_array_equal(other.ids, train.ids)
        np.testing.assert_array_equal(other.dense, train.dense)


def test_a_folder_as_spark_writes_it():
    for name, text in {
        "day=1/part-0.csv": table([]),
        "day=1/part-1.csv": table(ROWS[:50]),
        "day=2/part-0.csv": table(ROWS[50:]),
        "_SUCCESS": "",
    }.items():
        Path("out", name).parent.mkdir(parents=True, exist_ok=True)
        Path("out", name).write_text(text)
    for path in ("out", "out/*"):
        data, said = load("data=table", f"data.path={path}", "data.label=click")
        assert data.fingerprint == read(CLEAN)[0].fingerprint
        assert said[0] == "train: out/day=1/part-0.csv, out/day=1/part-1.csv, out/day=2/part-0.csv"
        assert sum(line.startswith("warning") for line in said) == 2


def test_files_named_for_a_split_are_never_pooled():
    Path("set").mkdir()
    for name, rows in {"ml.train.csv": ROWS[:50], "train_part2.csv": ROWS[50:90], "test_set.csv": ROWS[90:]}.items():
        Path("set", name).write_text(table(rows))
    data, _ = load("data=table", "data.path=set", "data.label=click")
    assert [dataset.rows for dataset in data.datasets.values()] == [81, 9, 30]


def test_all_files_must_agree_on_the_word_for_no_click():
    Path("v.csv").write_text(labelled("1", "1"))
    with pytest.raises(RecsysError, match=r"v\.csv, line 2: the label is '1' here and 'bad' before"):
        read(labelled("bad", "good"), "data.positive_label=good", "data.valid_path=v.csv")


def test_names_that_mean_something_to_an_engine_are_just_names():
    names = ["*", "^a.*$", 'x"; DROP', "line", "count"]
    data, _ = read(quoted([["click", *names], *ROWS]), "data.cache_dir='odd [1]*'")
    assert list(data.schema.bag_lengths) == names[1:]
    np.testing.assert_array_equal(all_rows(data.datasets["test"]).ids, all_rows(read(CLEAN)[0].datasets["test"]).ids)


def test_columns_without_names_have_numbers():
    Path("t.csv").write_text(as_text(ROWS, ","))
    data, _ = load("data=table", "data.path=t.csv", "data.label=column_1")
    assert list(data.schema.bag_lengths) == [f"column_{i}" for i in range(3, 7)]
    assert sum(dataset.rows for dataset in data.datasets.values()) == len(ROWS)


FAULTS = {
    ", line 91: price is 'free', expected a number": (changed(91, 1, "free"),),
    ", line 91: price is '-inf', expected a number": (changed(91, 1, "-inf"),),
    ", line 91: price is '1,200.50', expected a number; save it without": (changed(91, 1, '"1,200.50"'),),
    ", line 2: price is '$": (table(column(1, "${}".format, WHOLE)),),
    ", line 2: price is '": (quoted([HEADER, *column(1, lambda x: x.replace(".", ","), WHOLE)]),),
    ", line 91: 7 fields, expected 6": (changed(91, 5, "Washington, DC"),),
    ", line 91: 263 fields, expected 6": (changed(91, 5, "," * 257),),
    ", line 202: 8 fields, expected 7": (quoted([*NOTES, ["x", *ROWS[0], "y"]]),),
    ", line 122: 3 fields, expected 6, and the file ends here": (table([*WHOLE, WHOLE[0][:3]])[:-1],),
    ", line 52: 5 fields, expected 6": (table([*ROWS[:50], WHOLE[0][:5], WHOLE[1][:5], *ROWS[50:]]),),
    ", line 91: a quote is not closed": (changed(91, 5, '"Lima'),),
    ", line 1: a quote is not closed": (table(ROWS * 400).replace("city", '"city'),),
    ", line 7: a quote joins 9 lines": (
        table([[*row[:5], {5: '"a', 13: '12"'}.get(i, "x")] for i, row in enumerate(WHOLE)]),
    ),
    ", line 3: price is '2.500', expected a number without a point": (
        table([["1", x, *"abcd"] for x in ("1,5", "2.500")], ";"),
    ),
    ", line 123: 3 fields, expected 6, and the file ends": (table([WHOLE[0][:5], *WHOLE, WHOLE[0][:3]])[:-1],),
    ", line 122: there is a NUL byte": (CLEAN + "\0\0",),
    ", line 2: 7 fields, expected 6": (changed(2, 5, "Lima,"),),
    ", line 91: user_id is '1e+05'": (changed(91, 2, "1e+05"),),
    ", line 91: user_id is '1.2345678E7'": (changed(91, 2, "1.2345678E7"), "data.categorical=user_id"),
    "add it to the list data.missing_values": (table(column(1, lambda price: "?" if price < "3" else price)),),
    "which look like lists written as text": (quoted([HEADER, *column(4, lambda tags: str(tags.split("|")))]),),
    ", row 2: a is '16777218e+00'": (
        pd.DataFrame({"click": [0, 1], "a": np.float32([1, 2**24 + 2])}).to_parquet(),
        "data.categorical=a",
    ),
    ", line 91: click is '2', expected 0 or 1": (changed(91, 0, "2"),),
    ", line 91: click is missing": (changed(91, 0, "NA"),),
    ", line 91: the label is '-1' here and '0' before": (changed(91, 0, "-1"),),
    "name the click in data.positive_label": (labelled("ham", "spam"),),
    "and neither is the click": (labelled("ham", "spam"), "data.positive_label=eggs"),
    ", line 91: user_id is '1.23457E+18', which looks like a long id": (changed(91, 2, "1.23457E+18"),),
    ": user_id has values such as 1.00001E+18": (table(column(2, lambda _: "1.00001E+18")),),
    ", line 91: this is not UTF-8 text (byte 0xe9)": (changed(91, 5, "@").encode().replace(b"@", b"\xe9"),),
    ", line 91: the line is longer than the limit of 1,048,576 bytes": (changed(91, 5, "x" * 2**21),),
    ", line 91: tags has 65,537 ids, past the limit": (changed(91, 4, "|".join("a" * 65537)),),
    " has 4,097 columns, past the limit": (as_text([["click", *map(str, range(4096))], "1" * 4097], ","),),
    ", line 1: there is no column named click; did you mean clicks?": (CLEAN.replace("click", "clicks"),),
    "if the file has no header, name its columns in data.columns": (as_text(ROWS, ","),),
    ", line 1: the header has no column named town": (CLEAN, "data.categorical=town"),
    ", line 1: the header has 2 columns named site": (CLEAN.replace("city", "site"),),
    " has no column of ids": (as_text([row[:2] for row in [HEADER, *ROWS]], ","),),
    ", line 91: price is '-2', expected a weight": (
        table([*WHOLE[:89], ["1", "-2", *"abcd"]]),
        "data.weight=price",
    ),
    ", line 2: city is 'x', expected a row of its table": (changed(2, 5, "x"), "+data.features.city.encoding=rows"),
    " holds no rows": (table([]),),
    "t.csv holds no rows": ("",),
    " is cut off, or is not Parquet": (as_parquet()[:-9],),
}


@pytest.mark.usefixtures("_division")
@pytest.mark.parametrize("message", FAULTS)
def test_a_fault_is_named_by_file_line_and_cause_and_leaves_no_cache(message):
    with pytest.raises(RecsysError, match=re.escape(message)) as caught:
        read(*FAULTS[message])
    assert str(caught.value).startswith("t.csv")
    assert not [path for path in Path("outputs/cache").iterdir() if path.is_dir()]


@pytest.mark.parametrize(("name", "codec"), [("t.gz", "gzip"), ("t.zst", "zstd")])
def test_a_cut_in_packed_text_is_named_near_its_line(name, codec):
    packed = pa.compress(table(make_rows(30_000)).encode(), codec, asbytes=True)
    with pytest.raises(RecsysError, match=rf"{name}, line [\d,]+: the {codec} data is cut off") as caught:
        read(packed[: len(packed) * 9 // 10], name=name)
    assert 15_000 < int(re.search(r"line ([\d,]+)", str(caught.value))[1].replace(",", "")) < 27_100


def test_a_fault_in_parquet_is_named_by_its_row(divide):
    divide(300, 200)
    pq.write_table(pa.table({"click": [0, 1] * 40 + [3], "a": ["x"] * 81}), "t.parquet", row_group_size=7)
    with pytest.raises(RecsysError, match=r"^t\.parquet, row 81: click is '3'"):
        load("data=table", "data.path=t.parquet", "data.label=click")


@pytest.mark.usefixtures("_division")
def test_bad_rows_are_skipped_only_up_to_the_cap_and_are_counted():
    bad = [["1", "free", *"abcd"], ["1", "2.5", "short"], ["maybe", *ROWS[0][1:]], [*ROWS[0], "extra"]]
    text = table([*ROWS[:30], bad[0], *ROWS[30:60], *bad[1:3], *ROWS[60:], bad[3]])
    data, said = read(text, "data.max_bad_rows=4")
    assert data.fingerprint == read(CLEAN, name="clean.csv")[0].fingerprint
    assert said[-1].startswith("warning: skipped 4 bad rows\n  t.csv, line 32: price is 'free'")
    with pytest.raises(RecsysError, match=r"more than data.max_bad_rows=3 rows are bad; the first is t.csv, line 32"):
        read(text, "data.max_bad_rows=3")
