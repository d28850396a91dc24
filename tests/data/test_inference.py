"""The roles that undeclared columns get."""

from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from omegaconf import OmegaConf

from recsys import RecsysError
from recsys.composition import compose
from recsys.data.choosing import column_samples
from recsys.data.choosing.inference import role_of
from recsys.data.sources import open_data
from tests.toys import load

ROWS = 3000
TABLE = "data=table", "data.label=click"


def joined(draw, items, separator=","):
    return [separator.join(map(str, draw.choice(items, draw.integers(1, 3), replace=False))) for _ in range(ROWS)]


def coded(draw, codes):
    """Codes whose frequencies have nothing to do with their order."""
    return draw.permutation(codes)[np.minimum(draw.zipf(1.3, ROWS), len(codes)) - 1]


def among(draw, values):
    return draw.choice(values, ROWS)


# A name, its values and the role or separator that a person would choose.
COLUMNS = [
    ("x", lambda r: among(r, 1_700_000_000 + 3600 * np.arange(200)), "dense"),
    ("x", lambda r: r.integers(1_650_000_000_000, 1_660_000_000_000, ROWS), "dense"),
    ("eventTime", lambda r: among(r, r.integers(16 * 10**17, 17 * 10**17, 99)), "dense"),
    ("x", lambda r: r.geometric(0.2, ROWS) - 1, "dense"),
    ("x", lambda r: r.geometric(0.75, ROWS) - 1, "dense"),
    ("x", lambda r: r.lognormal(4, 2, ROWS).astype(int), "dense"),
    ("x", lambda r: r.poisson(3, ROWS), "dense"),
    ("age", lambda r: r.integers(18, 70, ROWS), "dense"),
    ("duration_ms", lambda r: among(r, r.integers(5000, 90_000, 80)), "dense"),
    ("capital_gains", lambda r: coded(r, r.integers(100, 9999, 60)) * (r.random(ROWS) < 0.05), "dense"),
    ("I10", lambda r: r.integers(4, size=ROWS), "dense"),
    ("x", lambda r: [f"{n:05d}" for n in r.integers(50_000, size=ROWS)], "categorical"),
    ("x", lambda r: among(r, r.integers(16 * 10**17, 17 * 10**17, ROWS)), "categorical"),
    ("x", lambda r: among(r, r.integers(10**11, 4 * 10**11, ROWS)), "categorical"),
    ("x", lambda r: r.integers(300, size=ROWS), "categorical"),
    ("x", lambda r: coded(r, np.arange(100)), "categorical"),
    ("x", lambda r: coded(r, 15_000 + r.choice(6000, 250, replace=False)), "categorical"),
    ("C17", lambda r: r.geometric(0.1, ROWS), "categorical"),
    ("userid", lambda r: r.geometric(0.01, ROWS), "categorical"),
    ("item", lambda r: r.geometric(0.01, ROWS), "categorical"),
    ("movie", lambda r: r.geometric(0.01, ROWS), "categorical"),
    ("store_num", lambda r: r.integers(300, size=ROWS), "categorical"),
    ("follow_user_num", lambda r: r.geometric(0.01, ROWS), "dense"),
    ("time_on_site", lambda r: r.integers(900, size=ROWS), "dense"),
    ("age_group", lambda r: r.geometric(0.3, ROWS), "categorical"),
    ("hour", lambda r: r.poisson(8, ROWS), "categorical"),
    ("order_id", lambda r: among(r, 1_700_000_000 + np.arange(99)), "categorical"),
    ("x", lambda r: 1_000_000_000 + np.arange(ROWS), "unique"),
    ("x", lambda r: joined(r, np.arange(1, 60)), ","),
    ("tag", lambda r: ["39,43", "7"] * 50, ","),
    ("x", lambda r: joined(r, ["Drama", "Science Fiction", "War"], ", "), ","),
    ("x", lambda r: joined(r, np.arange(9), "|"), "|"),
    ("x", lambda r: among(r, ["Washington, DC", "Austin, TX", "Lima"]), "categorical"),
    ("x", lambda r: [f"{n / 10:g}".replace(".", ",") for n in r.integers(100, size=ROWS)], "dense"),
    ("x", lambda r: [f"{n / 100:.2f}".replace(".", ",") for n in r.integers(9000, size=ROWS)], "dense"),
    ("x", lambda r: [f"{n:,}" for n in r.lognormal(8, 3, ROWS).astype(int)], "dense"),
]


@pytest.mark.parametrize(("name", "values", "wanted"), COLUMNS)
def test_a_column_gets_the_role_that_a_person_would_give_it(name, values, wanted):
    for seed in range(5):
        sample = column_samples.ColumnSample()
        sample.add(pl.Series([str(one) for one in values(np.random.default_rng(seed))]))
        role = role_of(name, sample)
        assert (role.separator or role.kind) == wanted, seed


def roles(*overrides):
    data, said = load(*TABLE, *overrides)
    columns = data.encoding.columns
    return columns.numbers, {one.name: one.separator for one in columns.categories}, "\n".join(said)


def clicks(rows, **columns):
    return pd.DataFrame({"click": np.arange(rows) % 2, "city": np.arange(rows) % 3, **columns})


@pytest.mark.parametrize("rows", [column_samples.MOST_ROWS, 40])
@pytest.mark.parametrize("form", ["parts", "one file", "packed"])
def test_a_column_that_starts_empty_is_judged_by_its_later_values(divide, monkeypatch, form, rows):
    divide(900, 300)
    monkeypatch.setattr(column_samples, "MOST_ROWS", rows)
    frame = clicks(600, price=np.arange(600) / 7 + 0.1, tags=["a|b", "c"] * 300, never=None)
    frame.loc[:400, ["price", "tags"]] = frame.loc[430:, ["price", "tags"]] = None
    Path("log").mkdir()
    if form == "parts":
        for start in range(0, 600, 30):
            frame[start : start + 30].to_parquet(f"log/part-{start}.parquet", index=False)
    else:
        frame.to_csv("log/t.csv" + ".gz" * (form == "packed"), index=False)
    numbers, ids, said = roles("data.path=log")
    assert (numbers, ids) == (("price",), {"city": None, "tags": "|"})
    assert "# Left out, being empty: never\n" in said


@pytest.mark.parametrize("path", ["t.csv", "t.parquet"])
def test_a_bag_that_starts_late_in_one_file_is_found(monkeypatch, path):
    monkeypatch.setattr(column_samples, "MOST_ROWS", 200)
    getattr(clicks(2000, tags=["a"] * 1500 + ["a|b"] * 500), f"to_{path[2:]}")(path, index=False)
    assert roles(f"data.path={path}")[1]["tags"] == "|"


def test_a_column_that_only_later_files_have_is_named():
    clicks(50).to_csv("a.csv", index=False)
    clicks(50, device="ios").to_csv("b.csv", index=False)
    assert (
        "warning: device is left out, since b.csv has such a column and a.csv does not" in roles("data.path=?.csv")[2]
    )
    assert "warning" not in roles("data.path=?.csv", "data.ignore=device")[2]
    assert "and so not read: device" in roles("data.path=?.csv", "data.categorical=city")[2]


def test_a_table_of_counts_alone_keeps_one_as_ids():
    clicks(90, age=np.arange(90) % 9, views=np.arange(90) % 40).drop(columns="city").to_csv("t.csv", index=False)
    assert roles("data.path=t.csv")[:2] == (("views",), {"age": None})


def test_two_numbers_and_a_comma_get_advice_that_makes_them_a_bag():
    clicks(40, **{"my pair": ["39,43", "7,8"] * 20}).to_csv("t.csv", index=False)
    with pytest.raises(
        RecsysError, match="my pair is '39,43', expected a number; if it is a bag of ids, add"
    ) as caught:
        roles("data.path=t.csv")
    assert roles("data.path=t.csv", str(caught.value).split('"')[1])[1] == {"city": None, "my pair": ","}


def test_the_printed_config_gives_the_same_rows_whatever_the_names():
    names = ["${oops}", r"a\${b}", "${", "1e5", "on", "a: b", "标签", "a.b", "line\nbreak", "#x"]
    frame = clicks(40, **{name: ["a|b", "c"] * 20 for name in names}, **{"row\nid": np.arange(40)})
    frame.to_parquet("t.parquet", index=False)
    data, said = load(*TABLE, "data.path=t.parquet")
    Path("printed.yaml").write_text(next(line for line in said if "Inferred" in line))
    printed = OmegaConf.to_container(OmegaConf.load("printed.yaml"), resolve=True)
    assert printed["data"]["categorical"] == ["city", *names]
    assert (
        open_data(compose([*TABLE, "data.path=t.parquet"]).replace(**printed).data, print).fingerprint
        == data.fingerprint
    )
