"""One spelling for each id, under Polars and under TensorFlow."""

import datetime
import random

import numpy as np
import polars as pl
import pytest
import tensorflow as tf

from recsys.data.columns import Category
from recsys.data.reading import spelling
from recsys.serving import graph_spelling

ENGINES = {
    "files": lambda texts, respelt=True: spelling.spelt(
        pl.Series(texts), Category("c", "text", respelt=respelt)
    ).to_list(),
    "export": lambda texts, respelt=True: [
        one.decode() for one in graph_spelling.spelt(tf.constant(texts), Category("c", "text", respelt=respelt)).numpy()
    ],
}
SPELLINGS = {
    "2024-01-02": ["2024-01-02 00:00:00", "2024-01-02T00:00:00.000Z", "2024-01-02 00:00", "2024-01-01 19:00:00-05"],
    "2024-02-29 20:00:10.5": ["2024-03-01T01:30:10.500000+0530", "2024-02-29 20:00:10.50 UTC"],
    "2024-01-02 00:30:00": ["2024-01-02 00:00:00-00:30"],
    "03:04:10": ["03:04:10.000000"],
    "03:04:05.5": ["03:04:05.500000000"],
    "1.1": ["1.100000023841858", "1.1000000238"],
    "0.1": ["0.100000001490116", "0.1000000015"],
    "1e-05": ["0.00001", "1E-5", "9.999999747378752e-06", "0.0000100000"],
    "0": ["-0.0", "0E-10", "0.000"],
    "1.10": [],
    "0.123456789012": [],
    "007": [],
    "2024-13-02 00:00:00": [],
    "2023-02-30": [],
    "1.2.0": [],
}


@pytest.fixture(params=ENGINES)
def spelt(request):
    return ENGINES[request.param]


def test_worked_spellings(spelt):
    for wanted, others in SPELLINGS.items():
        assert spelt([wanted, *others]) == [wanted] * (1 + len(others))


def test_format_1_leaves_times_and_fractions_alone(spelt):
    texts = ["2024-01-02 00:00:00", "03:04:05.500", "1.100000023841858", "0.00001"]
    assert spelt([*texts, "260.0", "TRUE"], False) == [*texts, "260", "true"]


def test_a_moment_in_any_zone_is_the_one_that_python_finds(spelt):
    draw, moments = random.Random(0), []
    for year in (2, 1600, 1899, 1900, 1969, 2000, 2023, 2024, 2100, 9990, *draw.sample(range(2, 9990), 40)):
        for day in (0, 1, 58, 59, 60, 364, 365, draw.randrange(365)):
            later = datetime.timedelta(day, draw.choice([0, draw.randrange(86400)]), draw.choice([0, 10, 500_000]))
            moments.append(datetime.datetime(year, 1, 1, tzinfo=datetime.UTC) + later)
    zones = (datetime.timezone(datetime.timedelta(minutes=15 * draw.randrange(-95, 96))) for _ in moments)
    found = spelt([moment.astimezone(zone).isoformat() for moment, zone in zip(moments, zones, strict=True)])
    assert [datetime.datetime.fromisoformat(one).replace(tzinfo=datetime.UTC) for one in found] == moments
    assert spelt(found) == found


def test_a_float32_has_one_spelling_widened_or_not_and_float64s_stay_apart(spelt):
    draw = np.random.default_rng(0)
    wide = draw.choice([-1, 1], 2000) * 10 ** draw.uniform(-20, 4, 2000)
    narrow = wide.astype(np.float32)
    assert spelt([repr(float(one)) for one in narrow]) == spelt([str(one) for one in narrow])
    assert len(set(spelt([repr(float(one)) for one in np.r_[wide, wide * (1 + 1e-12)]]))) == 4000
