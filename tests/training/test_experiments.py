"""The shipped experiments, their rehearsals and their plans."""

import re
from pathlib import Path

import numpy as np
import pytest
import yaml
from mlflow import MlflowClient

from recsys import RecsysError
from recsys.commands.plan import plan as print_plan
from recsys.commands.train import train as train_run
from recsys.composition import compose
from recsys.config.options import CONF
from recsys.config.parse import parse_settings
from recsys.training import rehearsal
from recsys.training.schedules import create_schedules
from tests.toys import TOY_MODEL, result_of, write_binary

ALONE = ["strategy=single", "strategy.workers=1", "tracking.mlflow=false"]


@pytest.mark.parametrize("experiment", sorted(path.stem for path in CONF.glob("experiment/*.yaml")))
def test_every_experiment_runs_at_toy_size_and_stores_what_it_ran(experiment):
    keys = {f"model.{key}" for key in compose([f"+experiment={experiment}"]).model.arguments()}
    small = [one for one in TOY_MODEL if one.partition("=")[0] in keys or not one.startswith("model.")]
    settings = compose(
        [f"+experiment={experiment}", *ALONE, *small, "trainer.max_steps=3", "rehearsal=true", "run_dir=run"]
    )
    assert train_run(settings)["steps"] == 3
    stored = parse_settings(yaml.safe_load(Path("run/config.yaml").read_text()))
    assert stored == rehearsal.resolve(settings, print)[0] == rehearsal.resolve(stored, print)[0]


def test_dlrm_8gpu_rehearses_on_8_ranks_and_learns(recsys):
    done = recsys("+experiment=dlrm_8gpu", "run_dir=run")
    assert (done.returncode, done.stderr) == (0, "")
    lines = done.stdout.splitlines()
    assert lines[0] == lines[-1]
    assert re.match("REHEARSAL.* add data.path=", lines[0])
    assert re.search("tables 1 row-wise, .* table-wise, .* replicated", done.stdout)
    result = result_of("run")
    assert (result["rehearsal"], result["workers"]) == (True, 8)
    assert result["test"]["auc"] > 0.57
    client = MlflowClient(f"sqlite:///{Path.cwd()}/outputs/mlflow.db")
    (tracked,) = client.search_runs([client.get_experiment_by_name("recsys").experiment_id])
    assert (tracked.data.tags["rehearsal"], tracked.info.status) == ("true", "FINISHED")


def test_a_rehearsal_keeps_the_model_the_strategy_and_the_shape_of_the_schedule():
    real = compose(["+experiment=dlrm_8gpu", "strategy=horovod"])
    small, _ = rehearsal.resolve(real, print)
    assert (small.model, small.strategy.kind, small.strategy.workers) == (real.model, "horovod", 8)
    assert small.optimizer.lr == pytest.approx(24 * 1024 / 55296)
    long, short = create_schedules(real, 75869)[0], create_schedules(small, 60)[0]
    for step in (20, 39, 50, 60):
        assert short.rate(step) / small.optimizer.lr == pytest.approx(long.rate(step * 75869 // 60) / 24, abs=0.06)
    assert short.rate(1) < short.rate(3)


def test_with_data_nothing_is_scaled_down():
    write_binary(
        "set", np.int32([0, 1] * 50), np.zeros((100, 13), np.int32), np.zeros(100, np.int32), vocab_sizes=[2**31 - 3]
    )
    overrides = ["+experiment=dlrm_8gpu", "data.path=set", "tracking.mlflow=false", "strategy.workers=2"]
    with pytest.raises(RecsysError, match=r"strategy\.device=cpu"):
        train_run(compose(overrides))
    with pytest.raises(RecsysError, match=r"^the tables and their optimizer state need 1,024\.0 GiB on"):
        train_run(compose([*overrides, "strategy.device=cpu"]))


@pytest.mark.parametrize(("workers", "experiment", "size"), [(8, "dlrm_8gpu", 89.5), (64, "dlrm_dcnv2_8gpu", 194.7)])
def test_the_plan_places_the_full_tables_and_writes_nothing(capsys, workers, experiment, size):
    print_plan(compose([f"+experiment={experiment}", f"strategy.workers={workers}"]))
    shown = capsys.readouterr().out
    assert f"{size} GiB with optimizer state" in shown
    ranks = re.findall(r"^\d+ +([\d.]+) ([GM])iB", shown, re.MULTILINE)
    held = [float(number) / {"G": 1, "M": 1024}[unit] for number, unit in ranks]
    assert len(held) == workers
    assert sum(held) == pytest.approx(size, rel=0.03)
    if experiment == "dlrm_8gpu":  # its largest tables stay whole
        assert 19 < max(held) < 19.5
        assert re.search(r"vectors and their gradients +94\.5 MiB +0\.33 ms +3\.10 ms", shown)
    else:
        assert max(held) <= 1.25 * size / workers
    assert not list(Path().iterdir())
