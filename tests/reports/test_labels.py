"""Which settings get a column."""

import random

import pytest

from recsys.composition import compose
from recsys.reports.groups import canonical, traits_of
from recsys.reports.labels import describe, label_of, labels_of
from recsys.reports.plots.settings import suggests_log


def labels(*rows):
    return {label.heading: label.texts for label in labels_of([traits_of(compose(row.split())) for row in rows])}


def test_a_name_stands_for_what_follows_from_it():
    a, b = "name=a model=dcnv2 optimizer=adam", "name=b trainer.epochs=9 schedule=plateau"
    assert labels(a, b) == {"name": ["a", "b"]}
    assert labels(a, f"{b} optimizer.lr=0.5", f"{b} optimizer.lr=2").keys() == {"name", "optimizer.lr"}
    assert labels(a) == {"name": ["a"]}


def test_a_choice_stands_for_the_keys_that_come_with_it():
    assert labels("model=dcn optimizer=adam", "model=dcn optimizer=sgd", "model=dlrm optimizer=sgd") == {
        "model": ["dcn", "dcn", "dlrm"],
        "optimizer": ["adam", "sgd", "sgd"],
    }
    assert labels("model=dcn", "model=dcnv2 model.cross_rank=4", "model=dcnv2 model.cross_rank=null") == {
        "model": ["dcn", "dcnv2", "dcnv2"],
        "model.cross_rank": ["\N{EN DASH}", "4", "null"],
    }


def test_the_tables_rate_has_a_column_only_where_it_goes_its_own_way():
    rows = ["optimizer.lr=0.1", "optimizer.lr=0.2"]
    assert labels(*rows) == {"optimizer.lr": ["0.1", "0.2"]}
    assert labels(*rows, "optimizer.lr=0.2 embedding_optimizer.lr=0.1") == {
        "optimizer.lr": ["0.1", "0.2", "0.2"],
        "embedding_optimizer.lr": ["0.1", "0.2", "0.1"],
    }


def test_every_key_of_a_search_has_a_column():
    rows = ["optimizer.lr=0.0123456789 model.dropout=0.31415926", "optimizer.lr=0.2 model.dropout=0.12345"]
    assert labels(*rows) == {"model.dropout": ["0.314", "0.12345"], "optimizer.lr": ["0.0123", "0.2"]}


def test_values_are_never_shortened_into_the_same_text():
    assert label_of("k", [{"k": 0.12341111}, {"k": 0.12349999}]).texts == ["0.1234", "0.1235"]
    long = ["x" * 40 + middle + "x" * 40 for middle in "ab"]
    assert label_of("k", [{"k": value} for value in long]).texts == long


def test_different_rows_always_get_different_labels():
    draw = random.Random(0)
    choices = {
        "name": [None, "a"],
        "model._target_": ["m.A", "m.B"],
        "model.width": [1, 2, None],
        "data.min_count": [1, 2],
        "fingerprint": ["1" * 16, "1" * 15 + "2"],
        **{f"{group}.kind": ["sgd", "adam"] for group in ("optimizer", "embedding_optimizer")},
        **{f"{group}.lr": [0.1, 0.10000001] for group in ("optimizer", "embedding_optimizer")},
    }
    for _ in range(500):
        free = draw.sample(sorted(choices), draw.randint(1, 5))
        drawn = [
            {key: draw.choice(values) if key in free else values[0] for key, values in choices.items()}
            for _ in range(draw.randint(1, 6))
        ]
        rows = list({canonical(row): row for row in drawn}.values())
        found = labels_of(rows)
        assert len({describe(found, row) for row in range(len(rows))}) == len(rows)
        assert len(rows) == 1 or {label.key for label in found} <= set(free)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([1e-4, 1e-3, 1e-2], True),
        ([8, 16, 32, 64], True),
        ([1, 2, 3, 4, 5, 6], False),
        ([0, 0.001, 0.1], False),
        ([0.9, 0.95, 0.99], False),
        ([10 ** random.Random(seed).uniform(-4, -1) for seed in range(30)], True),
        ([random.Random(seed).uniform(0, 0.5) for seed in range(30)], False),
    ],
)
def test_a_log_axis_where_the_values_suggest_it(values, expected):
    assert suggests_log(values) is expected
