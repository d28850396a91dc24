"""`explain`, on generated rows whose causes are known."""

import base64
import contextlib
import html.parser
import json
import re
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest

import recsys
from recsys import RecsysError
from tests.events import logs
from tests.toys import TOY, TOY_MODEL, command

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
ODD = "<script>alert('x')</script> & $\\frac$"
KEYS = ["model=deepfm", "model.top_hidden=[16]", "model.embedding_dim=4", "optimizer.lr=0.01", "trainer.epochs=4"]
KEYS += ["trainer.global_batch_size=256", "embedding.initial_scale=0.01", "tracking.mlflow=false"]


def generated(rows, seed):
    """The causes have deviations of 1.5, 1, 0.6 and 0.3. On android they are reversed for half of the rows."""
    random = np.random.default_rng(seed)
    strong, weak, noise = random.integers(10, size=(3, rows))
    middle, unrelated = random.normal(size=(2, rows))
    tags = random.integers(2, size=(rows, 2))
    logits = 1.5 * (2 * (strong % 2) - 1) + middle + 0.6 * (2 * tags[:, 0] - 1) + 0.3 * (2 * (weak % 2) - 1)
    system = random.choice(["ios", "web", ODD], rows, p=[0.6, 0.3, 0.1])
    logits *= np.where((system == ODD) & (random.random(rows) < 0.5), -1, 1)
    columns = {"strong": strong, "middle": middle, "weak": weak, ODD: noise, "unrelated": unrelated, "system": system}
    frame = pl.DataFrame(
        columns | {"tags": [f"a{a}|b{b}" for a, b in tags], "click": random.logistic(size=rows) < logits}
    )
    return frame.with_columns(seconds=pl.col("click") * 20 + random.exponential(5, rows))


def train(name, *more, dense="middle,unrelated"):
    features = [
        f'data.categorical=[strong,weak,tags,"{ODD}"]',
        f"data.dense=[{dense}]",
        "+data.features.tags.separator='|'",
    ]
    return recsys.train(generated(20_000, 0), overrides=[*KEYS, *features, *more], run_dir=name)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    with contextlib.chdir(tmp_path_factory.mktemp("explain")):
        return train("run", "data.label=click")


def test_causes_come_in_order_noise_has_no_importance_and_the_bad_segment_is_found(trained):
    found = trained.load().explain(generated(20_000, 1), by=["system"])
    importance, errors = found["importance"], found["importance_standard_error"]
    assert list(importance)[:4] == ["strong", "middle", "tags", "weak"]
    assert importance["weak"] > 3 * errors["weak"]
    assert all(abs(importance[name]) < min(0.001, 3 * errors[name]) for name in (ODD, "unrelated"))
    worst = found["worst_segments"][0]
    assert (worst["column"], worst["value"], worst["score"]) == ("system", ODD, pytest.approx(0.5, abs=0.04))
    assert (found["warnings"], found["leaks"], len(found["calibration"])) == ([], [], 10)
    assert max(found["drift"].values()) < 0.01


def test_error_bars_are_the_spread_between_samples(trained):
    model = trained.load()
    found = [model.explain(generated(1500, seed), repeats=1, seed=seed) for seed in range(2, 22)]
    for name in ("strong", "tags"):
        stated = np.mean([one["importance_standard_error"][name] for one in found])
        assert 0.6 < stated / np.std([one["importance"][name] for one in found], ddof=1) < 1.6


def test_missing_values_unseen_ids_and_drift_are_measured(trained):
    row = pl.int_range(pl.len())
    rows = generated(4000, 2).with_columns(
        weak=pl.when(row % 4 == 0).then(99).otherwise("weak"),
        middle=pl.when(row % 10 != 0).then("middle"),
        tags=pl.when(row % 5 != 0).then("tags"),
        unrelated=pl.col("unrelated") + 1,
    )
    found = trained.load().explain(rows, repeats=1)
    assert found["unseen"] == {"strong": 0, "weak": 0.25, "tags": 0, ODD: 0}
    assert {name: share for name, share in found["missing"].items() if share} == pytest.approx(
        {"middle": 0.1, "tags": 0.2}
    )
    assert found["drift"]["unrelated"] == pytest.approx(1, abs=0.15)  # the squared shift, in deviations
    assert any(re.search(r"drifted .* weak .* unrelated", text) for text in found["warnings"])
    sample = trained.load().explain(rows, repeats=1, max_rows=1000, by=["click"])
    assert (sample["rows"], sample["input_rows"]) == (1000, 4000)
    assert sample["missing"]["middle"] == pytest.approx(0.1, abs=0.03)

    shutil.copytree(trained, "old")
    Path("old/profile.json").write_text("{")
    with pytest.raises(RecsysError, match=r"profile\.json is damaged: .*; remove it"):
        recsys.load("old").explain(rows, repeats=1)
    Path("old/profile.json").unlink()
    assert recsys.load("old").explain(rows, repeats=1)["drift"] == found["drift"]


def test_a_feature_that_gives_the_label_away_is_named_for_its_task():
    tasks = "+tasks.click.label=click", "+tasks.odd={label:unrelated,kind:regression}"
    found = train("run", *tasks, dense="middle,seconds").load().explain(split="test", output="why")
    assert [(one["task"], one["feature"]) for one in found["leaks"]] == [("click", "seconds")]
    assert found["warnings"][0].startswith("seconds is likely a leak: the model is near perfect (click AUC 0.99")
    assert [own["metric"] for own in found["tasks"].values()] == ["tasks.click.auc", "tasks.odd.rmse"]
    assert "seconds is likely a leak" in Path("why/explain.html").read_text()


def test_the_command_writes_one_page_in_which_text_stays_text(trained, capsys):
    generated(3000, 3).write_csv("<b>.csv")
    keys = {"run_dir": str(trained.run_dir), "input": "<b>.csv", "output": "why", "by": "system"}
    found = command("explain", **keys)
    assert json.loads(Path("why/explain.json").read_text()) == found == trained.load().explain("<b>.csv", by="system")
    assert re.search(r"AUC is 0\.\d+ on 3,000 rows.*\n  strong +0\.\d+ ± ", capsys.readouterr().out)
    parser, tags, texts = html.parser.HTMLParser(), [], []
    parser.handle_starttag, parser.handle_data = lambda *tag: tags.append(tag), texts.append
    parser.feed(Path("why/explain.html").read_text())
    assert not {"script", "b", "link"} & {tag for tag, _ in tags}
    assert texts.count(ODD) >= 2
    sources = [value for _, attributes in tags for name, value in attributes if name in ("src", "href")]
    plots = [
        ElementTree.fromstring(base64.b64decode(one.removeprefix("data:image/svg+xml;base64,"))) for one in sources
    ]
    assert len(plots) == 4
    assert ODD in plots[0].itertext()

    command("explain", **keys, repeats=1)
    Path("why/explain.json").write_text("my notes")
    with pytest.raises(RecsysError, match="was not written by explain"):
        command("explain", **keys)
    with pytest.raises(RecsysError, match=r"explain measures by auc, which these rows do not give: .*one class"):
        trained.load().explain(generated(100, 0).filter("click"))


def test_histories_joins_and_generated_rows_are_explained():
    logs.write(*logs.made_up(rows=1000))
    model = recsys.train(overrides=[*logs.KEYS, *TOY_MODEL, "model=din"]).load()
    found = model.explain(split="test", repeats=1)
    assert found["importance"].keys() == {"user", "item", "kind", "tags", "city", "seen", "kinds", "liked", "number"}
    assert found["drift"].keys() == found["missing"].keys() == found["importance"].keys()
    Path("items.csv").unlink()
    found = model.explain("log", events="log", repeats=1)
    assert any(re.match("no segments: the text of kind .* So it is with tags", text) for text in found["warnings"])
    found = recsys.train(overrides=TOY).load().explain(split="valid", output="why", repeats=1)
    assert (
        found["importance"].keys()
        == found["drift"].keys()
        == {*(f"I{i}" for i in range(1, 14)), "C1", "C2", "C3", "C4"}
    )
