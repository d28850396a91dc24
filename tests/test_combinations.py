"""Features that were built apart, put together. Each combination works, or is refused before it starts and by name.

Every pair of PARTS is tried, and the many settings of AXES are drawn. COMBINATIONS_SEED draws others, and
COMBINATIONS_DRAWS more of them for each strategy.
"""

import contextlib
import functools
import itertools
import json
import os
import random
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

from recsys import RecsysError, load
from recsys.commands.train import train as train_run
from recsys.composition import compose
from recsys.config.model import MODELS
from recsys.config.options import CONF
from recsys.data.reading.typed import export_inputs
from recsys.runtime.gpus import EMULATE_VARIABLE
from tests.gpu import mock
from tests.toys import as_text, click_table, command, curve, result_of, train_in_one_launch

SEED, DRAWS = int(os.environ.get("COMBINATIONS_SEED", 0)), int(os.environ.get("COMBINATIONS_DRAWS", 3))
COMMON = (
    "data=table data.path=clicks.csv data.label=click data.ignore=[id,at] data.dense=[price] "
    "data.valid_path=clicks.csv data.test_path=clicks.csv trainer.global_batch_size=50 trainer.max_steps=8 "
    "trainer.eval_every_steps=4 tracking.mlflow=false"
)


def options(group):
    return [f"{group}={path.stem}" for path in sorted(CONF.glob(f"{group}/*.yaml"))]


HASH = "embedding.hash_tables=true"
SEVERAL = (
    "+tasks.old={label:age,at_least:8,given:click} +tasks.click.label=click +tasks.age={label:age,kind:regression}"
)
LOG = (
    "data.time=at data.time_features=[hour] +data.join.users={path:users.csv,key:user} data.vectors=[taste] "
    "+data.histories.slots={of:'ad slot',by:user,keep_last:3} +data.histories.liked={of:tags,by:user,where:click}"
)
ENSEMBLE = "+model.ensemble_with.wide={model:logistic,weight:0.5,vector_scale:3}"
AXES = {
    "model": options("model"),
    "layers": ["", "model.dropout=0.2", "model.batch_norm=true", "model.batch_norm=true model.dropout=0.2"],
    "beside": ["", "", "model.start_at_base_rate=true", f"{ENSEMBLE} model.start_at_base_rate=true"],
    "backend": ["embedding=sok", "embedding=sok", "embedding=tf"],
    "tables": [
        "",
        "embedding.frozen=[FIRST]",
        "embedding.dtype=bfloat16",
        f"{HASH} data.encoding=raw",
        f"{HASH} embedding.hash.capacity=8 embedding.hash.partitions=2 embedding.dtype=bfloat16",
    ],
    "optimizer": options("optimizer"),
    "table optimizer": options("embedding_optimizer"),
    "precision": [f"trainer.precision={name}" for name in ("float32", "mixed_float16", "mixed_bfloat16")],
    "step": ["", "trainer.clip_norm=0.5", "trainer.xla=true"],
    "dense ops": ["", "", "trainer.fused_ops=true", "trainer.fused_ops=false"],
    "reading": ["", "+data.features.user.missing_values=[7]", "+data.features.tags.keep_first=2"],
    "numbers": ["", "data.pieces=3", "data.buckets=4"],
    "tasks": ["", "", "+tasks.click.label=click", SEVERAL],
    "events": ["", LOG, f"{LOG} +data.features.tags.embedding_dim=3"],
    "exchange": ["", "strategy.compress_vectors=true strategy.sharding=row_wise trainer.tf32=true"],
    "sampling": [
        "",
        "data.negative_rate=0.5",
        "data.negative_rate=0.5 data.sample_rows=180",
        "+data.features.user.encoding=vocabulary data.unseen_rate=0.1",
    ],
    "resume": ["no", "under the same strategy", "from one process"],
}
# What the manual says cannot go together, and what the refusal must name.
CONFLICTS = [
    ("embedding=tf embedding.hash_tables=true", "embedding.hash_tables needs embedding=sok"),
    ("embedding=tf embedding.dtype=bfloat16", "embedding.dtype=bfloat16 needs embedding=sok"),
    ("trainer.xla=true trainer.fused_ops=true", "trainer.xla cannot compile the kernels of trainer.fused_ops"),
    (f"strategy=pipeline {SEVERAL}", "strategy=pipeline works with one binary task"),
    ("strategy=pipeline trainer.xla=true", "strategy=pipeline does not work with trainer.xla"),
    ("strategy=pipeline model.batch_norm=true", "model.batch_norm needs the whole batch"),
    (f"strategy=pipeline {ENSEMBLE}", "strategy=pipeline does not work with model.ensemble_with"),
    ("strategy=pipeline model=din", "model=din needs the whole batch"),
    ("strategy=pipeline model=logistic", "strategy=pipeline has 2 stages, but Logistic"),
    ("strategy.workers=2 trainer.xla=true model.batch_norm=true", "trainer.xla cannot compile the all-reduce of"),
    ("strategy.workers=2 trainer.xla=true model=din", "trainer.xla cannot compile the all-reduce of"),
]


def overrides_of(strategy, picks):
    model = picks["model"].removeprefix("model=")
    keys = MODELS[model].model_fields
    sizes = {"embedding_dim": 4, "top_hidden": "[8,4]", "bottom_hidden": "[8]", "cross_layers": 1, "cross_rank": 2}
    sizes |= {"shared_hidden": "[8]", "expert_hidden": "[8,4]", "second_hidden": "[4]", "attention_layers": 1}
    sizes |= {"attention_dim": 4, "cin_maps": "[3,2]", "mask_blocks": 2}
    chosen = [text for axis, text in picks.items() if axis != "resume" and (axis != "layers" or "dropout" in keys)]
    # One process and a pipeline exchange no vectors, and lack these keys.
    if strategy in ("strategy=single", "strategy=pipeline") or picks["resume"] == "from one process":
        chosen.remove(picks["exchange"])
    chosen += [LOG] * (model in ("din", "bst") and not picks["events"])
    chosen += [f"model.{key}={value}" for key, value in sizes.items() if key in keys]
    chosen += [strategy, "strategy.workers=2" * (strategy != "strategy=single")]
    first_table = {"logistic": "weights.user", "dense_demo": "vectors"}.get(model, "user")
    return re.findall(r"(?:'[^']*'|\S)+", " ".join(chosen).replace("FIRST", first_table))


def refusals_due(overrides):
    return [message for keys, message in CONFLICTS if set(keys.split()) <= set(overrides)]


def draw():
    """Dealt from shuffled decks. A value that only refused draws have then gets one that works, in one process."""
    generator = random.Random(SEED)

    def deck(values):
        while True:
            yield from generator.sample(values, len(values))

    decks = {axis: deck(values) for axis, values in AXES.items()}

    def deal():
        return {axis: next(cards) for axis, cards in decks.items()}

    def works(strategy, picks):
        return not refusals_due(overrides_of(strategy, picks))

    drawn = [(strategy, deal()) for strategy in sorted(options("strategy") * DRAWS)]
    for axis, value in ((axis, value) for axis, values in AXES.items() for value in values):
        while not any(picks[axis] == value and works(strategy, picks) for strategy, picks in drawn):
            if works("strategy=single", picks := deal() | {axis: value}):
                drawn.append(("strategy=single", picks))
    return drawn


DRAWN = draw()


def write_inputs(root):
    rows = (
        [*row, str(1_700_000_000 + number // 2 * 900) if number else "at"]
        for number, row in enumerate(click_table(230))
    )
    (root / "clicks.csv").write_text(as_text(rows, ","))
    header, *table = click_table(200, 1)
    later = ([*row[:2], row[2] and str(int(row[2]) + 5), *row[3:], str(18 * 10**8 + i)] for i, row in enumerate(table))
    (root / "next.csv").write_text(as_text([[*header, "at"], *later], ","))
    (root / "users.csv").write_text("user,city,taste\n" + "".join(f"{i},c{i % 3},{i % 2} 0.5\n" for i in range(18)))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Trains all the draws of a strategy that should work, as NUMBER/whole and, stopped once, as NUMBER/parts."""
    write_inputs(root := tmp_path_factory.mktemp("combinations"))

    @functools.cache
    def trained(strategy):
        runs = []
        for number, (own, picks) in enumerate(DRAWN):
            if own != strategy or refusals_due(overrides := overrides_of(own, picks)):
                continue
            runs.append(compose([*COMMON.split(), *overrides, f"run_dir={number}/whole"]))
            parts = runs[-1].replace(run_dir=f"{number}/parts")
            first = parts.replace(trainer={"max_steps": 4}, tracking={"log_every_steps": 1})
            if picks["resume"] == "from one process":
                train_run(first.model_copy(update={"strategy": compose().strategy}))
            runs += {"no": [], "under the same strategy": [first, parts], "from one process": [parts]}[picks["resume"]]
            if picks["resume"] == "from one process":  # the next day, on other workers
                train_run(first.replace(run_dir=f"{number}/day1").model_copy(update={"strategy": compose().strategy}))
                keys = f"continue_from={number}/day1 data.path=next.csv run_dir={number}/day2 {own}"
                workers = ["strategy.workers=2"] * (own != "strategy=single")
                runs.append(compose([*keys.split(), *workers]))
        if strategy != "strategy=single":
            train_in_one_launch(*runs)
        for settings in runs if strategy == "strategy=single" else ():
            train_run(settings)

    def folder(strategy):
        with contextlib.chdir(root):
            trained(strategy)
        return root

    return folder


def check_repair(run_dir, served):
    """Damaged rows in the cache are prepared again, and come out as they were."""
    for labels in Path("outputs/cache").glob("table-*/test/label.bin"):
        labels.write_bytes(bytes(labels.stat().st_size))
    assert command("evaluate", run_dir=run_dir, split="test")["logloss"] == pytest.approx(served["logloss"], abs=1e-5)


def check_python(run_dir, served):
    """A request, a frame and a file give the same scores, and the model can be explained."""
    model, frame = load(run_dir), pd.read_csv("clicks.csv", dtype={"ad slot": str})
    candidates = frame.drop(columns="user").assign(at=2 * 10**9)
    found, expected = model.rank({"user": 3}, candidates), model.predict(candidates.assign(user=3), data={})
    np.testing.assert_allclose(*(pd.DataFrame(scores) for scores in (found, expected)), rtol=1e-5, atol=1e-6)
    explained = model.explain(split="test", by="age", repeats=1)
    assert explained["metrics"]["logloss"] == pytest.approx(served["logloss"], abs=1e-5)
    assert explained["importance"].keys() == explained["drift"].keys() >= served["unseen"].keys()


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("number", range(len(DRAWN)))
def test_a_combination_works_or_is_refused_by_name(trained, monkeypatch, number):
    strategy, picks = DRAWN[number]
    print(*(overrides := overrides_of(strategy, picks)), "; resumed:", picks["resume"])
    if due := refusals_due(overrides):
        with pytest.raises(RecsysError) as refusal:
            compose([*COMMON.split(), *overrides])
        assert str(refusal.value).startswith(tuple(due))
        return

    monkeypatch.chdir(trained(strategy))
    whole = result_of(Path(str(number), "whole"))
    assert (whole["status"], whole["steps"], whole["test"]["rows"]) == ("finished", 8, 230)
    raw = {"input": "clicks.csv"} | ({"events": "clicks.csv"} if "data.time=at" in overrides else {})
    served = command("evaluate", run_dir=f"{number}/whole", **({"split": "test"} if number % 2 else raw))
    assert served["logloss"] == pytest.approx(whole["test"]["logloss"], abs=1e-5)
    assert served.get("tasks", {}).keys() == whole["test"].get("tasks", {}).keys()
    assert served["unseen"] == dict.fromkeys(["user", "ad slot", "tags", *served["unseen"]], 0)
    check_python(f"{number}/whole", served)
    check_repair(f"{number}/whole", served)
    if picks["resume"] != "no":
        parts = result_of(Path(str(number), "parts"))
        assert (parts["status"], parts["steps"]) == ("finished", 8)
        # Only the first start logs every step, and a run that began again would have dropped those lines.
        assert 3 in curve(f"{number}/parts", "train/loss").keys() - curve(f"{number}/whole", "train/loss").keys()
        assert parts["test"]["logloss"] == pytest.approx(whole["test"]["logloss"], abs=2e-3)
        if picks["resume"] == "from one process":
            continued = result_of(Path(str(number), "day2"))
            events = {"events": ["clicks.csv", "next.csv"]} if "data.time=at" in overrides else {}
            expected = command("evaluate", run_dir=f"{number}/day1", input="next.csv", **events)
            assert (continued["status"], continued["steps"]) == ("finished", 8)
            assert continued["before"]["logloss"] == pytest.approx(expected["logloss"], abs=1e-5)
        if picks["resume"] == "under the same strategy" or strategy == "strategy=single":
            assert parts["weights_digest"] == whole["weights_digest"]


def test_the_draws_of_one_strategy_also_work_on_emulated_gpus_over_nccl(trained, monkeypatch, tmp_path):
    monkeypatch.chdir(trained(strategy := "strategy=multiworker"))
    for name, value in (mock.nccl_environment(tmp_path) | {EMULATE_VARIABLE: "2"}).items():
        monkeypatch.setenv(name, value)
    drawn = {number: overrides_of(own, picks) for number, (own, picks) in enumerate(DRAWN) if own == strategy}
    working = {number: overrides for number, overrides in drawn.items() if not refusals_due(overrides)}
    runs = []
    for number, overrides in working.items():
        whole = compose([*COMMON.split(), *overrides, "strategy.device=gpu", f"run_dir={number}/gpu"])
        parts = whole.replace(run_dir=f"{number}/gpu parts")
        runs += [whole, parts.replace(trainer={"max_steps": 4}), parts]
    train_in_one_launch(*runs)
    for number in working:
        on_cpus, whole, parts = (result_of(Path(str(number), name)) for name in ("whole", "gpu", "gpu parts"))
        assert whole["test"]["logloss"] == pytest.approx(on_cpus["test"]["logloss"], abs=2e-3)
        assert parts["weights_digest"] == whole["weights_digest"]


@pytest.mark.parametrize(("keys", "message"), CONFLICTS)
def test_each_conflict_is_refused_whether_it_was_drawn_or_not(keys, message):
    strategy = ["strategy=multiworker"] * ("strategy.workers" in keys)
    with pytest.raises(RecsysError, match=f"^{message}"):
        compose([*strategy, *keys.split()])


PARTS = {
    "tasks": SEVERAL,
    "histories": "+data.histories.liked={of:tags,by:user,where:click,keep_last:3}",
    "joins": "+data.join.users={path:users.csv,key:user,columns:[city]}",
    "vectors": "data.vectors=[look]",
    "hash tables": f"{HASH} data.encoding=raw",
    "bfloat16": "embedding.dtype=bfloat16 trainer.precision=mixed_bfloat16",
    "continue_from": "",
    "sweeps": "",
    "export": "",
}
# Each strategy has all parts at once. The jobs of one process each lack some, so that no part hides another's fault.
JOBS = [(strategy, tuple(PARTS)) for strategy in options("strategy") if strategy != "strategy=pipeline"]
JOBS += [
    ("strategy=pipeline", tuple(part for part in PARTS if part != "tasks")),
    ("strategy=single", ("tasks", "histories", "hash tables", "export")),
    ("strategy=single", ("tasks", "joins", "bfloat16", "continue_from")),
    ("strategy=single", ("histories", "vectors", "continue_from", "export")),
    ("strategy=single", ("joins", "vectors", "hash tables", "sweeps")),
]


def test_every_pair_of_parts_has_a_job_or_a_refusal():
    def is_refused(pair):
        return refusals_due(" ".join(PARTS.get(name, name) for name in pair).split())

    pairs = [*itertools.combinations(PARTS, 2), *itertools.product(options("strategy"), PARTS)]
    untried = [pair for pair in pairs if not any(set(pair) <= {strategy, *parts} for strategy, parts in JOBS)]
    assert untried == [pair for pair in pairs if is_refused(pair)] == [("strategy=pipeline", "tasks")]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(("strategy", "parts"), JOBS, ids=lambda one: one if isinstance(one, str) else "+".join(one))
def test_parts_work_together(recsys, strategy, parts):
    def trained(run_dir, *keys):
        """Returns the run's folder: with `sweeps`, that of a trial."""
        if "sweeps" not in parts:
            train_run(compose([*keys, f"run_dir={run_dir}"]))
            return run_dir
        done = recsys("-m", *keys, "optimizer.lr=choice(0.02)", f"run_dir={run_dir}")
        assert done.returncode == 0, done.stdout + done.stderr
        (result,) = Path(run_dir).glob("*/result.json")
        return str(result.parent)

    write_inputs(Path())
    for name in ("clicks.csv", "next.csv"):
        rows = pd.read_csv(name, dtype=str, keep_default_na=False)
        looks = {"look": [f"{i % 3} 0.5" for i in rows.index]} if "vectors" in parts else {}
        rows.assign(**looks).to_csv(name, index=False)
    keys = f"{COMMON} data.time=at model=mlp model.embedding_dim=4 model.top_hidden=[8,4] {strategy}".split()
    keys += ["strategy.workers=2"] * (strategy != "strategy=single") + " ".join(map(PARTS.get, parts)).split()
    run, rows, events = trained("day1", *keys), "clicks.csv", ["clicks.csv"]
    if "continue_from" in parts:
        rows, events = "next.csv", [*events, "next.csv"]
        before = command("evaluate", run_dir=run, input=rows, **{"events": events} if "histories" in parts else {})
        run = trained("day2", f"continue_from={run}", f"data.path={rows}")
        assert result_of(run)["before"]["logloss"] == pytest.approx(before["logloss"], abs=1e-5)
        assert result_of(run)["start_step"] == before["step"]

    result, model = result_of(run), load(run)
    assert (result["status"], result["workers"]) == ("finished", 1 if strategy == "strategy=single" else 2)
    assert len(result["test"].get("tasks", {})) == 3 * ("tasks" in parts)
    assert model.evaluate(split="test")["logloss"] == pytest.approx(result["test"]["logloss"], abs=1e-5)
    if "export" in parts:
        check_export(run, model, parts)


def check_export(run_dir, model, parts):
    """Given what the run looks up for a user, the export ranks as Python does."""
    command("export", run_dir=run_dir, output="model")
    inputs = json.loads(Path("model/assets.extra/inputs.json").read_text())
    columns = {"joins": "city", "histories": "liked", "vectors": "look"}
    assert {part for part, column in columns.items() if column in [one["column"] for one in inputs]} == (
        columns.keys() & parts
    )
    user = {"user": 4} | ({"liked": ["a|b", "c"]} if "histories" in parts else {})
    candidates = pd.read_csv("clicks.csv", dtype={"ad slot": str}).drop(columns=["user", "at"])[:50]
    expected = model.rank(user, candidates)
    shared = pd.DataFrame([user | {"city": "c1"}])
    arrays = export_inputs(shared, [one for one in inputs if one["column"] in shared])
    arrays |= export_inputs(candidates, [one for one in inputs if one["column"] not in shared])
    exported = tf.saved_model.load("model")
    found = exported.signatures["rank"](
        **{one["name"]: tf.constant(arrays[one["name"]], one["dtype"]) for one in inputs}
    )
    for name, scores in (
        {f"score_{task}": own for task, own in expected.items()} if model.tasks else {"score": expected}
    ).items():
        np.testing.assert_allclose(found[name], scores, rtol=1e-4, atol=1e-5)
