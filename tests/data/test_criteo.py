import gzip
import math
import os
import re
from pathlib import Path

import numpy as np
import pytest

from recsys import RecsysError
from tests.toys import all_rows, as_text, criteo_rows, load

HEADER = ["Label", *(f"I{i}" for i in range(1, 14)), *(f"C{i}" for i in range(1, 27))]
ROWS = criteo_rows(60)


@pytest.fixture(params=["divided", "whole"])
def _chunks(request, divide):
    if request.param == "divided":
        divide()


def read(content, *overrides, name="log.tsv"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    data, said = load("data=criteo_tsv", f"data.path={name}", f"data.valid_path={name}", *overrides)
    return all_rows(data.datasets["train"]), [line for line in said if line.startswith("warning")]


def changed(line, field, value):
    rows = [list(row) for row in ROWS]
    rows[line - 1][field] = value
    return as_text(rows)


def each_field(change):
    return [[change(i, field) for i, field in enumerate(row)] for row in ROWS]


def test_a_row_worked_by_hand():
    line = ["1", "7", "", "-3", *["0"] * 10, "0000000b", "", "ffffffff", *["00000001"] * 23]
    rows, _ = read(as_text([line]), "data.hash_buckets=10")
    assert rows.labels.tolist() == [1]
    assert rows.dense[0, :3].tolist() == pytest.approx([math.log(8), 0, 0])
    assert rows.ids[0, :4].tolist() == [1 + 11 % 10, 0, 1 + 4294967295 % 10, 2]


def test_raw_keys_keep_63_bits():
    line = ["1", *["0"] * 13, "7fffffffffffffff", "8000000000000005", "ffffffff", *[""] * 23]
    rows, _ = read(as_text([line]), "data.encoding=raw", "embedding.hash_tables=true")
    assert rows.ids[0, :4].tolist() == [2**63 - 1, 5, 2**32 - 1, 0]


def test_the_preprocessed_form_is_read_as_it_stands_and_is_not_mistaken_for_raw():
    text = as_text([["1.0", "0.693", "", "-1", *["2.5"] * 10, "17", "", "-1.0", "260.0", *["0"] * 22], ["0"] * 40])
    rows, _ = read(text, "data.preprocessed=true")
    assert rows.dense[0, :4].tolist() == pytest.approx([0.693, 0, 0, 2.5])
    assert rows.ids[0, :4].tolist() == [17, 0, 0, 260]
    with pytest.raises(RecsysError, match=r"line 1: C4 is '260\.0', expected a row of its table, 0 to 259"):
        read(text, "data.preprocessed=true", "data.table_sizes=260")
    with pytest.raises(RecsysError, match=r"set data\.preprocessed=true"):
        read(text)


FORMS = {
    "crlf": as_text(ROWS, end="\r\n"),
    "cr": as_text(ROWS, end="\r"),
    "bom and header": "\ufeff" + as_text([HEADER, *ROWS]),
    "other header": as_text([["clicked", *(f"feature_{i}" for i in range(39))], *ROWS]),
    "pandas's header": as_text([[str(i) for i in range(40)], *ROWS], ","),
    "spark's header": as_text([[f"_c{i}" for i in range(40)], *ROWS], ","),
    "another name for the label": as_text([["click", *HEADER[1:]], *ROWS]),
    "id column": as_text([["Id", *HEADER], *([str(i), *row] for i, row in enumerate(ROWS))], ","),
    "label last": as_text([[*row[1:], row[0]] for row in [HEADER, *ROWS]], ";"),
    "spaces": as_text(ROWS, " , "),
    "quotes": as_text(each_field(lambda i, field: f'"{field}"'), ","),
    "floats": as_text(each_field(lambda i, field: f"{field}.0" if field and i < 14 else field)),
    "upper case": as_text(ROWS).upper(),
    "words": as_text(each_field(lambda i, field: ["False", "TRUE"][int(field)] if i == 0 else field or "NA")),
    "blank lines": "\n" + as_text(ROWS, end="\n\n") + "\t" * 39 + "\n \n",
    "trailing separator": as_text(ROWS, end="\t\n"),
    "no last line break": as_text(ROWS)[:-1],
    "-1/1": as_text(each_field(lambda i, field: "-1" if (i, field) == (0, "0") else field)),
    "lost leading zeros": as_text(each_field(lambda i, field: field.lstrip("0") if i > 13 else field)),
    "joined files": as_text([HEADER, *ROWS[:20], HEADER, *ROWS[20:]]),
    "stripped tabs": "".join("\t".join(row).rstrip("\t") + "\n" for row in ROWS),
}


@pytest.mark.usefixtures("_chunks")
@pytest.mark.parametrize("form", [*FORMS, "gzip"])
def test_files_as_people_save_them_give_the_same_rows(form):
    clean, _ = read(as_text(ROWS), name="clean.tsv")
    saved = (gzip.compress(as_text(ROWS).encode()), "day_0.gz") if form == "gzip" else (FORMS[form], "log.txt")
    rows, warnings = read(saved[0], name=saved[1])
    np.testing.assert_equal(vars(rows), vars(clean))
    short = sum(row[-1] == "" for row in ROWS)
    assert {re.search(r"(\d+) rows", w)[1] for w in warnings} == ({str(short)} if form == "stripped tabs" else set())


WHOLE = [[field or "00000001" for field in row] for row in ROWS]
FAULTS = {
    "line 41: I3 is 'many', expected a number": changed(41, 3, "many"),
    "line 41: I3 is '1.696', expected a number that is whole": changed(41, 3, "1.696"),
    "line 41: I3 is '100.000'": changed(41, 3, "100.000"),
    "line 41: I3 is 'inf', expected a number": changed(41, 3, "inf"),
    "line 43: I3 is '1e99', expected a number": "\n\n" + changed(41, 3, "1e99"),
    "line 2: label is '2', expected 0 or 1": changed(2, 0, "2"),
    "line 2: label is missing, expected 0 or 1": changed(2, 0, ""),
    "line 60: C26 is '1.23E+11', expected up to 16 hexadecimal digits": changed(60, 39, "1.23E+11"),
    "line 9: C1 is '-5'": changed(9, 14, "-5"),
    "line 30: 41 fields, expected 40": changed(30, 39, "a\tb"),
    "line 61: 41 fields, expected 40": as_text(ROWS, end="\t\n") + as_text([[*ROWS[0], "a"]]),
    "line 30: the line is longer than the limit": changed(30, 39, "a" * 5000),
    "line 21: 17 fields, expected 40": as_text([*WHOLE[:20], WHOLE[20][:17], *WHOLE[21:]]),
    "line 21: 30 fields, expected 40": as_text([*ROWS[:20], WHOLE[20][:30], WHOLE[21][:30], *ROWS[22:]]),
    "line 61: 17 fields, expected 40, and the file ends here": as_text([*ROWS, WHOLE[0][:17]])[:-1],
    "line 60: the file ends in the middle of C26": as_text(WHOLE)[:-4],
    "line 1: the label is missing": as_text(row[1:] for row in ROWS),
    "line 1: the header has no column named label": as_text(row[1:] for row in [HEADER, *ROWS]),
    "line 1: expected 40 fields between tabs or commas": as_text(ROWS, " "),
    "line 1: 14 fields, expected 40": as_text(row[:14] for row in WHOLE),
    "line 1: the header has no column named I1": as_text([["a", "label", *(f"x{i}" for i in range(38))], *ROWS]),
    "holds no rows": as_text([HEADER]),
    "log.tsv holds no rows": "",
    "is not UTF-8 text": as_text(ROWS).encode("utf-16"),
}


@pytest.mark.usefixtures("_chunks")
@pytest.mark.parametrize("message", FAULTS)
def test_a_fault_is_named_by_file_and_line_and_leaves_no_cache(message):
    with pytest.raises(RecsysError, match=re.escape(message)) as caught:
        read(FAULTS[message])
    assert str(caught.value).startswith("log.tsv")
    assert not [path for path in Path("outputs/cache").iterdir() if path.is_dir()]


def test_a_glob_that_takes_in_the_test_file_is_refused():
    for day in range(3):
        Path(f"day_{day}").write_text(as_text(ROWS))
    with pytest.raises(RecsysError, match=r"day_2 is in both data\.path and data\.test_path"):
        load("data=criteo_tsv", "data.path=day_*", "data.test_path=day_2")


def test_a_cut_gzip_is_refused():
    with pytest.raises(RecsysError, match=r"day_0\.gz, line 1: the gzip data is cut off"):
        read(gzip.compress(as_text(ROWS).encode())[:-30], name="day_0.gz")


@pytest.mark.parametrize("path", ["days", "days/day_*", "[days/day_2,days/day_10]"])
def test_folders_globs_and_lists_are_read_in_natural_order_and_the_last_rows_are_held_out(path):
    Path("days").mkdir()
    Path("days/.DS_Store").write_text("litter")
    Path("days/day_2").write_text(as_text(ROWS[:25]))
    Path("days/day_10").write_text(as_text(ROWS[25:]))
    clean, _ = read(as_text(ROWS))
    data, _ = load("data=criteo_tsv", f"data.path={path}")
    for split, part in {"train": slice(48), "valid": slice(48, 54), "test": slice(54, 60)}.items():
        np.testing.assert_array_equal(all_rows(data.datasets[split]).ids, clean.ids[part])


@pytest.mark.parametrize(
    ("limits", "expected"),
    [
        ([], [4, 4, 4, 3, 3, 2, 5, 5, 0, 1]),
        (["data.min_count=2"], [3, 3, 3, 2, 2, 1, 4, 4, 0, 1]),
        (["data.max_vocabulary_size=2"], [3, 3, 3, 2, 2, 1, 1, 1, 0, 1]),
    ],
)
def test_a_vocabulary_counts_training_rows_only(limits, expected, divide):
    divide(200, 100, 100)
    ids = ["c", "c", "c", "b", "b", "a", "d", "d", "", "e"]
    Path("log").write_text(as_text(["1", *["0"] * 13, one, *[""] * 25] for one in ids))
    data, _ = load("data=criteo_tsv", "data.path=log", "data.encoding=vocabulary", "data.test_fraction=0", *limits)
    assert [i for split in ("train", "valid") for i in all_rows(data.datasets[split]).ids[:, 0]] == expected
    assert [feature.size for feature in data.schema.features[:2]] == [max(expected) + 1, 2]


def test_the_cache_is_used_again_but_never_stale():
    def opened(*overrides):
        data, said = load("data=criteo_tsv", "data.path=log", *overrides)
        return data.fingerprint, bool(said)

    log = Path("log")
    log.write_text(changed(1, 1, "1"))
    first, _ = opened()
    assert opened() == (first, False)
    assert opened("data.hash_buckets=7")[0] != first
    assert opened("data.valid_fraction=0.3")[0] != first
    status = log.stat()
    log.write_text(changed(1, 1, "2"))
    os.utime(log, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert opened()[0] != first
    log.write_text(changed(1, 1, "1.0"))
    assert opened() == (first, True)
