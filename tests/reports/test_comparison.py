"""The statistics, the order of the rows, and what may be compared."""

import dataclasses
import random

import pytest

from recsys.errors import RecsysError
from recsys.reports import notes
from recsys.reports.comparison import compare
from recsys.reports.reading import read_run
from recsys.reports.table import columns_of
from tests.reports.reading import compared, records, write


def cells(comparison):
    return {f"{column.over} {column.heading}".strip(): column.cells for column in columns_of(comparison)}


def test_worked_values(copy):
    published = {"auc": 0.81, "logloss": 0.5, "source": "A paper"}
    for seed, valid, test in [(0, 0.70, 0.76), (1, 0.72, 0.80), (2, 0.77, 0.84)]:
        scores, timing = {"auc": test, "logloss": 0.4}, {"seconds": 100 + 30 * seed, "rows_per_second": 1000 * seed}
        copy(f"a{seed}", name="a", seed=seed, valid=valid, test=scores, result=timing, published=published)
    for seed, valid, test in [(1, 0.71, 0.75), (2, 0.70, 0.87), (5, 0.60, 0.90)]:
        copy(f"b{seed}", name="b", seed=seed, valid=valid, test=test, result={"seconds": 20, "rows_per_second": 5})
    copy("c", name="c", seed=9, valid=0.5, test=0.5, result={"seconds": 20, "rows_per_second": None})
    write(baseline="b")
    a, b, c = records()
    worked = {
        "valid_auc": 0.73,
        "valid_auc_std": ((0.03**2 + 0.01**2 + 0.04**2) / 2) ** 0.5,
        "test_auc": 0.80,
        "test_auc_std": 0.04,
        "pairs": 2,
        "valid_auc_minus_baseline": (0.01 + 0.07) / 2,
        "valid_auc_minus_baseline_std": 0.06 / 2**0.5,
        "test_auc_minus_baseline": (0.05 - 0.03) / 2,
        "test_auc_minus_baseline_std": 0.08 / 2**0.5,
        "test_auc_minus_published": -0.01,
        "test_logloss_minus_published": -0.1,
    }
    assert {key: float(a[key]) for key in worked} == pytest.approx(worked)
    assert (a["published_source"], b["published_auc"], c["pairs"], c["valid_auc_std"]) == ("A paper", "", "0", "")
    none = "\N{EN DASH}"
    assert {
        "n": ["3", "3", "1"],
        "validation AUC": ["0.7300 ± 0.0361", "0.6700 ± 0.0608", "0.5000"],
        "AUC − baseline validation": ["+0.0400 ± 0.0424", "baseline", none],
        "AUC − baseline pairs": ["2", none, "0"],
        "published AUC": ["0.8100", none, none],
        "seconds": ["130", "20", "20"],
        "rows/s": ["1,000", "5", none],
    }.items() <= cells(compared(baseline="b")).items()


@pytest.mark.parametrize("metric", ["auc", "logloss"])
def test_the_order_follows_validation_and_never_test(copy, metric):
    draw = random.Random(0)
    runs = [read_run(copy(f"{n}{seed}", name=n, seed=seed), f"{n}{seed}") for n in "abcde" for seed in (0, 1)]

    def redrawn(run, split):
        scores = {key: draw.choice([0.25, 0.5, 0.75]) for key in ("auc", "logloss")}  # with many ties
        changes = {split: getattr(run.result, split).model_copy(update=scores)}
        return dataclasses.replace(run, result=run.result.model_copy(update=changes))

    for _ in range(15):
        runs = [redrawn(run, "valid") for run in runs]
        order = compare(runs, [], metric).labels[0].texts
        sums = [sum(run.score("valid", metric) for run in runs if run.settings.name == name) for name in order]
        assert sums == sorted(sums, reverse=metric == "auc")
        assert compare([redrawn(run, "test") for run in runs], [], metric).labels[0].texts == order


def test_a_seed_counts_once_whichever_copy_is_better(copy):
    copy("a", valid=0.6)
    copy("a copy", valid=0.6, tracking={"log_every_steps": 7})
    copy("b", seed=1, valid=0.7)
    copy("b rerun", seed=1, valid=0.9, result={"weights_digest": "other"})
    comparison = compared()
    assert [group.score("valid", "auc").values for group in comparison.rows] == [(0.6, 0.7)]
    assert [(one.name, one.status, one.reason) for one in comparison.left_out] == [
        ("a copy", "repeated", "seed 0 counts once, as a, which ended with the same weights"),
        ("b rerun", "repeated", "seed 1 counts once, as b, which ended with other weights"),
    ]


def test_data_is_known_by_its_fingerprint(copy):
    def on(path, fingerprint, name, **more):
        data = {"kind": "table", "label": "y", "path": [path]}
        copy(name, data=data, provenance={"data_fingerprint": fingerprint}, **more)

    on("x.csv", "1" * 16, "a", valid=0.6)
    on("/elsewhere/./x.csv", "1" * 16, "b", seed=1, valid=0.6)
    assert (cells(compared())["n"], notes.warnings(compared())) == (["2"], [])

    on("x.csv", "2" * 16, "c", seed=1, valid={"auc": 0.9, "rows": 77})
    comparison = compared(baseline="fingerprint:111")
    assert cells(comparison)["fingerprint"] == ["1111111", "2222222"]
    assert (comparison.above_baseline(1, "valid"), comparison.pairs(1)) == (None, 0)
    assert notes.warnings(comparison) == [
        "The data differs, in its rows or their encoding: 1111111 (x.csv) in row 1; 2222222 (x.csv) in row 2.",
        "Rows with other validation data are ranked apart, and no difference is taken between them.",
    ]


def test_a_sweep_over_the_encoding_is_compared_under_a_warning(copy):
    for count, auc in [(1, 0.6), (5, 0.7)]:
        data = {"kind": "table", "label": "y", "path": ["x.csv"], "min_count": count}
        copy(str(count), data=data, valid=auc, provenance={"data_fingerprint": str(count) * 16})
    comparison = compared(baseline="data.min_count=1")
    assert [(label.key, label.texts) for label in comparison.labels] == [("data.min_count", ["5", "1"])]
    assert comparison.above_baseline(0, "valid").mean == pytest.approx(0.1)
    assert "compared all the same" in notes.warnings(comparison)[1]


def test_an_edited_model_and_other_uncommitted_changes_are_other_code(copy):
    dirty = {"code_revision": "b" * 40 + "-dirty", "code_digest": "c" * 16}
    copy("0", provenance=dirty | {"model_code_digest": "d" * 16})
    copy("1", seed=1, provenance=dirty | {"model_code_digest": "e" * 16})
    assert notes.warnings(compared()) == [
        "The code differs between runs: bbbbbbb-dirty-cccccc-model-dddddd in row 1; "
        "bbbbbbb-dirty-cccccc-model-eeeeee in row 1.",
        "Runs of more than one code revision are averaged in row 1.",
    ]


def test_other_code_is_named_and_kept_apart_if_it_changed_the_weights(copy):
    newer = {"code_revision": "b" * 40 + "-dirty"}
    copy("0")
    copy("1", seed=1, provenance=newer)
    copy("2", provenance=newer)
    assert cells(compared())["n"] == ["2"]
    assert notes.warnings(compared()) == [
        "The code differs between runs: aaaaaaa in row 1; bbbbbbb-dirty in row 1.",
        "Runs of more than one code revision are averaged in row 1.",
    ]
    copy("3", seed=1, valid=0.1, result={"weights_digest": "other"})
    table = cells(compared())
    assert (table["revision"], table["n"]) == (["bbbbbbb-dirty", "aaaaaaa"], ["2", "2"])
    assert notes.warnings(compared()) == ["The code differs between runs: bbbbbbb-dirty in row 1; aaaaaaa in row 2."]


def test_runs_without_test_rows_or_an_auc(copy):
    for name, logloss in [("a", 0.5), ("b", 0.3)]:
        copy(name, name=name, valid={"auc": None, "logloss": logloss}, result={"test": None}, published={"auc": 0.9})
    assert "use metric=logloss" in notes.warnings(compared())[0]
    write(baseline="a")
    assert [(row["valid_auc"], row["test_auc_minus_published"]) for row in records()] == [("", "")] * 2
    table = cells(compared(metric="logloss", baseline="a"))
    assert (table["name"], table["log loss − baseline validation"]) == (["b", "a"], ["-0.2000", "baseline"])
    assert not any("test" in heading for heading in table)


@pytest.fixture
def grid(copy):
    for number, (name, lr) in enumerate([("deep", 0.01), ("deep", 0.0123456789), ("3", 0.01), ("wide", 1e-5)]):
        model = {"top_hidden": [8, 4], "batch_norm": True} if name == "wide" else {}
        copy(str(number), name=name, optimizer={"lr": lr}, model=model, valid=0.9 - number / 10)


def test_ways_to_name_the_baseline(grid):
    for baseline, row in [
        ("wide", 3),
        (2, 1),
        (3, 2),
        ("optimizer.lr=1e-5", 3),
        ("optimizer.lr:0.00001", 3),
        ("optimizer.lr=0.0123", 1),
        ("model.top_hidden=[8, 4]", 3),
        ("model.batch_norm=true", 3),
        (["deep", "optimizer.lr=0.01", "model=dlrm"], 0),
        ("deep, optimizer.lr=0.0123", 1),
    ]:
        assert compared(baseline=baseline).baseline == row, baseline


def test_an_unknown_or_ambiguous_baseline_lists_the_choices(grid):
    for baseline, message in [
        ("deep", r"deep fits 2 rows; .* of 1 \(deep, optimizer.lr=0.01\), 2 \(deep, optimizer.lr=0.0123\)$"),
        ("shallow", r"shallow fits no row .* of 1 \(deep, .*, 4 \(wide, optimizer.lr=1e-05\)$"),
        ("optimizer.lr=fast", "fits no row"),
        (5, "fits no row"),
        ("optimiser.lr=0.01", r"did you mean optimizer.lr\?"),
    ]:
        with pytest.raises(RecsysError, match=message):
            compared(baseline=baseline)


def test_the_users_model_beside_a_shipped_one_is_no_change_of_code_and_serves_as_a_baseline(copy):
    copy("shipped", provenance={"code_revision": "a" * 40})
    copy("own", "model._target_=mine.Net", provenance={"code_revision": "a" * 40, "model_code_digest": "d" * 16})
    assert notes.warnings(compared()) == []
    for name in ("mine", "Net", "mine.Net"):
        found = compared(baseline=f"model:{name}")
        assert found.rows[found.baseline].runs[0].name == "own"
