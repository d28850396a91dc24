"""Stages give the result of one process, and what cannot be cut is refused."""

import contextlib
import functools
import itertools
import random
import re
from pathlib import Path

import numpy as np
import pytest

from recsys import RecsysError
from recsys.commands.plan import plan as print_plan
from recsys.commands.train import train as train_run
from recsys.composition import compose
from recsys.data.schema import Schema
from recsys.models.factory import declare_model
from recsys.training.pipeline.cuts import balanced_starts, choose_cuts
from recsys.training.pipeline.stage import Stage
from tests.toys import TOY, curve, result_of, saved_weights, train_in_one_launch

SCHEMA = Schema.numbered(2, [(5, 1), (5, 3), (5, 1)])
# 100 rows do not divide by 8, and the 950 of an epoch leave micro-batches that are all padding.
COMMON = (
    "data.rows=950 trainer.global_batch_size=100 trainer.max_steps=20 trainer.keep_best=false model.dropout=0.2 "
    "model.top_hidden=[16,12,8] optimizer=adagrad optimizer.initial_accumulator=0.1 optimizer.lr=0.1 rehearsal=false"
)
# The settings of the mathematics, and then those of the stages.
CASES = {
    "mlp": ("model=mlp", ""),
    "dlrm": ("model.bottom_hidden=[8] data.ids_per_row=[2,3,1,8] trainer.clip_norm=0.3", ""),
    "named cuts": (
        "model.bottom_hidden=[8] embedding=tf",
        "strategy.cuts=[bottom/1,logit] tracking.profile_steps=[3,4]",
    ),
    "batch norm": ("model=deepfm model.batch_norm=true embedding.hash_tables=true", "strategy.micro_batches=1"),
    "float16": ("model=dcn trainer.precision=mixed_float16 trainer.keep_best=true", "strategy.micro_batches=2"),
}
LAUNCHES = {2: ["mlp", "dlrm", "float16"], 3: ["mlp", "dlrm", "named cuts", "batch norm"]}


def settings(case, *more):
    return compose([*TOY, *COMMON.split(), *CASES[case][0].split(), *more])


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """A launch trains all its cases when the first is asked for. One goes on from a run in one process."""
    root = tmp_path_factory.mktemp("runs")

    @functools.cache
    def alone(case):
        train_run(settings(case, f"run_dir='{root}/1/{case}'"))

    @functools.cache
    def staged(stages):
        launched = []
        for case in LAUNCHES[stages]:
            folder = f"run_dir='{root}/{stages}/{case}'"
            if case == "batch norm":
                train_run(settings(case, folder, "trainer.max_steps=10"))
            strategy = ["strategy=pipeline", f"strategy.workers={stages}", *CASES[case][1].split()]
            launched.append(settings(case, folder, *strategy))
        train_in_one_launch(*launched)

    def folders(stages, case):
        with contextlib.chdir(root):
            alone(case)
            staged(stages)
        return root / str(stages) / case, root / "1" / case

    return folders


def assert_same_weights(found, expected, tolerance=1e-4):
    found, expected = saved_weights(found), saved_weights(expected)
    assert found.keys() == expected.keys()
    for name, values in found.items():
        np.testing.assert_allclose(values, expected[name], atol=tolerance, rtol=0, err_msg=name)


@pytest.mark.parametrize(("stages", "case"), [(stages, case) for stages, cases in LAUNCHES.items() for case in cases])
def test_stages_give_the_result_of_one_process(runs, stages, case):
    staged, one = runs(stages, case)
    tolerance = 2e-3 if case == "float16" else 1e-4
    assert_same_weights(staged, one, tolerance)
    assert (result_of(staged)["workers"], result_of(staged)["steps"]) == (stages, 20)
    assert result_of(staged)["test"]["logloss"] == pytest.approx(result_of(one)["test"]["logloss"], abs=tolerance)
    assert curve(staged, "train/loss") == pytest.approx(curve(one, "train/loss"), abs=tolerance)


def test_its_checkpoint_has_the_digest_and_the_optimizer_that_one_process_goes_on_with(runs):
    staged, _ = runs(3, "dlrm")
    digest = result_of(staged)["weights_digest"]
    assert train_run(settings("dlrm", f"run_dir='{staged}'", "trainer.epochs=2"))["weights_digest"] == digest
    train_run(settings("dlrm", f"run_dir='{staged}'", "trainer.max_steps=25"))
    train_run(settings("dlrm", "run_dir=one", "trainer.max_steps=25"))
    assert_same_weights(staged, "one")


def test_a_stage_holds_only_its_own_layers():
    own = settings("dlrm", "strategy=pipeline", "strategy.cuts=[bottom/1,top/2]")
    cuts = choose_cuts(own, SCHEMA, 3)
    held = [Stage(declare_model(own.model, SCHEMA, 0), cuts, number).variables for number in range(3)]
    assert [[name.removesuffix("/kernel") for name in names if "kernel" in name] for names in held] == [
        ["bottom/layers/0"],
        ["bottom/layers/1", "top/layers/0", "top/layers/1"],
        ["top/layers/2", "logit"],
    ]
    assert [cuts.incoming(stage) for stage in (1, 2)] == [{"vectors": 12, "bottom/0": 8}, {"top/1": 12}]


@pytest.mark.parametrize("seed", range(20))
def test_no_other_cuts_have_a_lighter_heaviest_stage(seed):
    draw = random.Random(seed)
    costs = [draw.choice([1, 5, 20, 100]) for _ in range(draw.randint(1, 9))]
    stages = draw.randint(1, len(costs))

    def heaviest(starts):
        return max(sum(costs[a:b]) for a, b in itertools.pairwise([*starts, len(costs)]))

    others = [[0, *rest] for rest in itertools.combinations(range(1, len(costs)), stages - 1)]
    assert balanced_starts(costs, stages) in others
    assert heaviest(balanced_starts(costs, stages)) == min(map(heaviest, others))


def test_the_plan_shows_the_cuts(capsys):
    print_plan(compose(["+experiment=mlp_pipeline"]))
    stages = re.findall(r"^(\d) +(.*?) +([\d,]+) +[\d.]+ MiB", capsys.readouterr().out, re.MULTILINE)
    assert [stages[0][1], stages[-1][1], len(stages)] == ["tables, top/0 to top/1", "top/8 to logit", 8]
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("model=logistic", "Logistic has at most 1 layer"),
        ("model=mlp strategy.workers=4", "4 stages, but MLPModel has at most 3 layers"),
        ("model=dlrm strategy.workers=4", "DLRM has only these layers: top/0, top/1, logit"),
        ("model.batch_norm=true", "set strategy.micro_batches=1"),
        ("model._target_=tests.models.custom.TwoWidths model.batch_norm=true", "top/0 needs the whole batch"),
        ("model._target_=tests.models.custom.Tied", "cannot cut Tied: again shares weights"),
        ("model._target_=tests.models.custom.OwnCall", "cannot cut OwnCall: it has a `call` of its own"),
        ("strategy.cuts=[top/9]", "there is no layer top/9"),
        ("strategy.cuts=[logit,top/1]", "must name, in order"),
        ("strategy.cuts=[logit] strategy.workers=3", "strategy.cuts makes 2 stages, but strategy.workers is 3"),
        ("trainer.xla=true", "trainer.xla"),
    ],
)
def test_what_cannot_be_cut_is_refused(overrides, message):
    with pytest.raises(RecsysError, match=re.escape(message)):
        print_plan(compose(["strategy=pipeline", "data.dense_features=0", *overrides.split()]))
