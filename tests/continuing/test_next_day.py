"""`next_day`: a run's own word on how the following days go on."""

import shutil
from pathlib import Path

import pytest

from recsys import RecsysError
from recsys.composition import compose
from recsys.runs.folder import RunFolder
from tests.continuing.days import FIRST, continued, first
from tests.toys import curve

NEXT_DAY = "next_day=[trainer.epochs=1,schedule=cosine,schedule.warmup_steps=1,optimizer.lr=0.005]"


def facts(settings):
    return settings.trainer.epochs, settings.schedule.kind, settings.optimizer.lr, settings.embedding_optimizer.lr


def test_it_acts_on_each_later_day_and_gives_way_to_what_a_day_is_given():
    assert first("trainer.epochs=2", NEXT_DAY)["steps"] == 8
    second = continued(2)
    assert facts(RunFolder("day2").read_settings()) == (1, "cosine", 0.005, 0.005)
    Path("night.yaml").write_text("optimizer: {lr: 0.001}")
    Path("job.yaml").write_text("trainer: {epochs: 2}\nnext_day: [trainer.epochs=1]")
    for given, expected in {
        "optimizer.lr=0.1 schedule=constant": (1, "constant", 0.1, 0.1),
        "optimizer=adam": (1, "cosine", 0.005, 0.005),
        "+experiment=night.yaml": (1, "cosine", 0.001, 0.001),
        "+experiment=job.yaml": (1, "cosine", 0.005, 0.005),
    }.items():
        assert facts(compose(["continue_from=day1", "data.path=2024-01-02.csv", *given.split()])) == expected

    shutil.rmtree("day1")
    assert continued(2) == second
    for day, keys in ((3, ["optimizer.lr=0.002"]), (4, [])):  # each day's cosine starts anew
        continued(day, "tracking.log_every_steps=1", *keys)
        assert max(curve(f"day{day}", "train/lr").values()) == pytest.approx(0.002)


def test_it_can_be_changed_once_the_run_is_finished(capsys):
    result = first(NEXT_DAY)
    assert first("next_day=[optimizer.lr=0.3]") == result
    assert "Its next_day is now [optimizer.lr=0.3]" in capsys.readouterr().out
    assert facts(compose(["continue_from=day1", "data.path=next.csv"])) == (1, "constant", 0.3, 0.3)


def test_it_finds_the_users_own_options_and_is_checked_in_a_sweep(recsys):
    Path("mine/schedule").mkdir(parents=True)
    Path("mine/schedule/own.yaml").write_text("defaults: [cosine]")
    assert recsys("plan", "--config-dir", "mine", "next_day=[schedule=own]").stderr == ""
    assert "next_day: unknown key trainer.epoch" in recsys("-m", "next_day=[trainer.epoch=1]", "seed=1,2").stderr


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("trainer.epoch=1", "next_day: unknown key trainer.epoch; did you mean trainer.epochs"),
        ("trainer.epochs=0", "next_day: trainer.epochs"),
        ("model.embedding_dim=3", "next_day: model.embedding_dim cannot change"),
        ("optimizer=adagrad", "next_day: optimizer.kind cannot change, and is adam in this run and adagrad here$"),
        ("init_from=other", "next_day cannot set init_from"),
        ("run_dir=tomorrow", "next_day cannot set run_dir"),
        ("constant", "next_day is a list of overrides, each KEY=VALUE; got 'constant'"),
    ],
)
def test_a_mistake_in_it_is_told_before_the_first_run(override, message):
    with pytest.raises(RecsysError, match=message):
        compose([*FIRST, "data.path=day.csv", f"next_day=['{override}']"])
