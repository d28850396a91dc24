"""The parts of a sweep that need no trial."""

import os
import random
from pathlib import Path

import pytest
from mlflow import MlflowClient
from mlflow.entities import Param

from recsys import RecsysError
from recsys.composition import compose
from recsys.config.sweep import Search
from recsys.runs.folder import RunFolder
from recsys.sweeps import slots
from recsys.sweeps.record import SweepRecord
from recsys.sweeps.search import OptunaProposer
from recsys.sweeps.space import Interval, Point, Space
from recsys.tracking.mlflow_store import legal_name

TABLE = ["data=table", "data.label=y"]


def key(*overrides):
    return Point({}, compose([*TABLE, *overrides]).as_dict(), False).key


def test_a_trial_is_identified_by_its_settings_and_not_by_their_spelling_or_its_records():
    same = ["data.path=./a/", "optimizer.lr=1e-3", "run_dir=x", "tracking.mlflow=false", "trainer.keep_checkpoints=9"]
    assert key("data.path=a") == key(*same)
    others = ["seed=0", "seed=1", "trainer.epochs=2", "embedding=tf", "strategy=mirrored", "model=mlp", "data.path=b"]
    assert len({key("data.path=a", other) for other in others}) == len(others)


def search(count, earlier=(), seed=0):
    axes = {"x": Interval(1e-4, 1.0, True), "n": Interval(1, 9, False), "c": ("a", "b")}
    space = Space(axes, lambda choices: Point(choices, {}, False))
    proposer, points = OptunaProposer(Search(n_startup_trials=5, seed=seed), space, list(earlier)), []
    for number in range(count):
        points.append(choices := proposer.ask(number).choices)
        proposer.tell(number, None if choices["x"] > 0.1 else -abs(choices["n"] - 7) - (choices["c"] == "a"))
    return points


def test_a_search_finds_the_maximum_avoids_failures_and_goes_on_as_if_unbroken():
    points = search(40)
    assert any((one["n"], one["c"]) == (7, "b") and one["x"] <= 0.1 for one in points)
    assert sum(abs(one["n"] - 7) <= 1 and one["x"] <= 0.1 for one in points[20:]) >= 10  # by chance, 5
    assert search(12, points[:7]) == points[:12] != search(12, seed=1)


def test_slots_share_neither_gpus_nor_cores(monkeypatch):
    monkeypatch.setenv("RECSYS_EMULATE_GPUS", "4")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,GPU-1a,7")
    shares = slots.divide(2, use_gpus=True)
    assert [share.environment(None)["CUDA_VISIBLE_DEVICES"] for share in shares] == ["4,5", "GPU-1a,7"]
    cores = os.sched_getaffinity(0)
    assert sorted(core for share in slots.divide(len(cores), False) for core in share.cores) == sorted(cores)
    with pytest.raises(RecsysError, match="n_jobs is 5, but the GPUs are 4"):
        slots.divide(5, use_gpus=True)


def test_mlflow_takes_hundreds_of_keys_of_any_spelling_and_keeps_them_apart():
    draw = random.Random(0)
    names = {"".join(draw.choices("ab./ :é$", k=draw.choice([1, 3, 6, 249, 251, 900]))) for _ in range(500)}
    client = MlflowClient("sqlite:///store.db")
    run_id = client.create_run("0").info.run_id
    client.log_batch(run_id, params=[Param(legal_name(name), "1") for name in names])
    assert len(client.get_run(run_id).data.params) == len(names) > 300


@pytest.mark.parametrize(
    ("text", "message"),
    [('{"format": 2}', "a newer recsys wrote"), ("[1]", "not a sweep's record"), ('{"form', "not a sweep's record")],
)
def test_a_record_that_is_not_ours_to_write_is_refused(text, message):
    Path("sweep.json").write_text(text)
    with pytest.raises(RecsysError, match=message):
        SweepRecord(Path(), compose(), None, holds_trials=True)


def test_a_sweeps_folder_in_place_of_a_run_leads_to_its_best_trial():
    record = SweepRecord(Path(), compose(), None, holds_trials=True)
    for number, auc in enumerate((0.6, 0.8, 0.7)):
        record.begun(Point({}, {}, False), Path(f"trial{number}"))
        record.ended(number, {"status": "finished", "valid": {"auc": auc}})
    with pytest.raises(RecsysError, match=r"whose best trial is trial1$"):
        RunFolder(".").read_settings()
