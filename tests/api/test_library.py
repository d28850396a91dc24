"""`recsys.train` and `recsys.load` are the command's functions, and leave the caller's process as it was."""

import gc
import signal
import subprocess
import sys
import weakref
from pathlib import Path

import duckdb
import hydra
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hydra.core.global_hydra import GlobalHydra
from jupyter_client.manager import KernelManager

import recsys
from recsys import RecsysError
from recsys.embedding.fused import FusedBackend
from recsys.tracking.terminal import Terminal
from tests.conftest import USER_ENVIRONMENT
from tests.events import logs
from tests.toys import TOY, TOY_MODEL, as_text, click_table, command, result_of

QUICK = [*TOY_MODEL, "tracking.mlflow=false", "data.categorical=[user,tags]", "data.dense=[price]"]


@pytest.fixture
def frame(_in_a_fresh_folder):
    Path("t.csv").write_text(as_text(click_table(1000), ","))
    return pd.read_csv("t.csv")


def test_every_kind_of_table_trains_what_the_command_does_on_its_file(frame, request):
    done = request.getfixturevalue("recsys")(
        "data=table", "data.path=t.csv", "data.label=click", *QUICK, "run_dir=command"
    )
    assert done.returncode == 0
    typed = frame.astype({"user": "Int64", "tags": "category"}).assign(unread=[{"a": 1}, 2] * 500)
    mixed = frame.assign(user=[one if i % 2 else f"{one}" for i, one in enumerate(frame["user"])]).set_index("click")
    tables = [Path("t.csv"), frame, typed, mixed, pl.scan_csv("t.csv"), pa.table(frame), duckdb.read_csv("t.csv")]
    for number, table in enumerate(tables):
        run = recsys.train(table, "click", QUICK, Path(f"it's ${{run}}, =[{number}]"))
        assert run.result == result_of(run.run_dir)
        assert run.result["weights_digest"] == result_of("command")["weights_digest"]
    model = recsys.load(run)
    command("predict", run_dir="command", input="t.csv", output="scores.parquet")
    for table in tables:
        np.testing.assert_array_equal(model.predict(table), pl.read_parquet("scores.parquet")["score"])
    np.testing.assert_array_equal(model.predict(pd.concat([typed] * 5)), np.tile(model.predict(typed), 5))
    assert model.evaluate(typed, by="age") == command("evaluate", run_dir="command", input="t.csv", by="age")
    assert model.evaluate(split="test")["auc"] == pytest.approx(run.result["test"]["auc"])


def test_intervals_of_pandas_are_their_text(frame):
    frame["cheap"] = pd.cut(frame["price"], [0, 1, 99])
    model = recsys.train(frame, "click", [*QUICK, "data.categorical=[user,cheap]"]).load()
    frame.to_csv("cut.csv")
    assert (found := model.evaluate(frame, by="cheap")) == model.evaluate("cut.csv", by="cheap")
    assert found["segments"].keys() == {"(0, 1]", "(1, 99]", "(missing)"}


def test_frames_for_held_out_rows_side_tables_and_the_next_day():
    log, items, users = logs.made_up()
    logs.write(log, items, users, files=1)
    keys = [one for one in logs.KEYS if not one.startswith(("data=", "data.path", "data.label", "+data.join"))]
    keys += ["+data.join.items.key=item", "+data.join.users.key=user", *TOY_MODEL]
    frames = {name: pd.read_csv(f"{name}.csv") for name in ("items", "users")}
    first = recsys.train(rows := pd.read_csv("log/0.csv"), "click", keys, "first", join=frames)
    assert first.result["weights_digest"] == recsys.train(overrides=[*logs.KEYS, *TOY_MODEL]).result["weights_digest"]
    later = rows.assign(time=rows["time"] + 10**6)
    second = recsys.train(later[:200], overrides=["continue_from=first"], valid=later[200:260], test=later[260:])
    assert (second.result["valid"]["rows"], second.result["test"]["rows"], len(second.result["lineage"])) == (60, 40, 2)


def test_an_experiment_of_ones_own_keeps_its_keys_beside_the_callers_hydra(frame):
    Path("conf/experiment").mkdir(parents=True)
    text = "# @package _global_\ndefaults: [override /data: table]\ndata: {label: click, min_count: 3}\n"
    Path("conf/experiment/mine.yaml").write_text(text)
    with hydra.initialize_config_dir(str(Path("conf").absolute()), version_base="1.3"):
        theirs = GlobalHydra.instance().hydra
        run = recsys.train(frame, overrides=["+experiment=mine", *QUICK], config_dir="conf")
        assert GlobalHydra.instance().hydra is theirs
    assert "min_count: 3" in (run.run_dir / "config.yaml").read_text()


def send_after_step(monkeypatch, step, number):
    """Returns a list that gets each step that is taken."""
    steps = []

    def advance(_, done, *rest):
        steps.append(done)
        if done == step:
            signal.raise_signal(number)

    monkeypatch.setattr(Terminal, "advance", advance)
    return steps


def test_an_interrupt_leaves_a_run_that_the_same_call_resumes(frame, monkeypatch):
    keys = [*QUICK, "tracking.log_every_steps=1"]
    whole, steps = recsys.train(frame, "click", keys), send_after_step(monkeypatch, 3, signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        recsys.train(frame, "click", keys, "run")
    assert (result_of("run")["status"], result_of("run")["steps"] < 7) == ("interrupted", True)
    assert recsys.train(frame.copy(), "click", keys, "run").result["weights_digest"] == whole.result["weights_digest"]
    assert steps == [1, 2, 3, 4, 5, 6, 7]


def test_a_signal_with_a_handler_of_the_callers_goes_to_that(frame, monkeypatch):
    heard, _ = [], send_after_step(monkeypatch, 3, signal.SIGTERM)
    before = signal.signal(signal.SIGTERM, lambda number, _: heard.append(number))
    try:
        assert recsys.train(frame, "click", [*QUICK, "tracking.log_every_steps=1"]).result["steps"] == 7
    finally:
        signal.signal(signal.SIGTERM, before)
    assert heard == [signal.SIGTERM]


UNTOUCHED = """
import gc, logging, os, random, signal, sys, warnings
import recsys
assert not {"numpy", "pydantic", "hydra", "polars", "tensorflow"} & sys.modules.keys()
import numpy as np, pandas as pd
import rich.style  # whose first import draws one number from Python's generator

def state():
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)]
    root, seeds = logging.getLogger(), (random.getstate(), np.random.get_state()[1].tolist())
    own = os.getcwd(), os.sched_getaffinity(0), list(sys.argv), sys.excepthook, sys.stdout, sys.stderr
    return handlers, root.level, list(root.handlers), seeds, own, gc.isenabled(), gc.get_freeze_count()

before, frame = state(), pd.read_csv("t.csv")
for more in ([f"strategy.cores=['{min(os.sched_getaffinity(0))}']"], ["strategy=mirrored", "tracking.mlflow=true"],
             ["model._target_=tests.models.custom.WithKeras", "+model.layer=ReLU"]):
    model = recsys.train(frame, "click", ["tracking.mlflow=false", "data.ignore=[id]", *more]).load()
    assert model.evaluate(frame)["rows"] == len(model.predict(frame)) == model.explain(frame, "why", repeats=1)["rows"]
    assert state() == before, [pair for pair in zip(before, state()) if pair[0] != pair[1]]
"""


@pytest.mark.afresh
def test_the_import_is_light_and_several_runs_leave_the_process_as_it_was(frame):
    done = subprocess.run([sys.executable, "-c", UNTOUCHED], env=USER_ENVIRONMENT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert len(list(Path("outputs/cache").glob("table-*/manifest.json"))) == 1


@pytest.mark.afresh
def test_a_notebook_gets_one_bar_that_is_updated_in_place_and_its_stop_button_saves_the_run(tmp_path):
    manager, shown = KernelManager(transport="ipc", ip=str(tmp_path / "k")), []
    manager.start_kernel(env=USER_ENVIRONMENT | {"IPYTHONDIR": str(tmp_path)})
    client = manager.client()

    def heard(message):
        shown.append((message["msg_type"], message["content"]))
        if sum(kind == "update_display_data" for kind, _ in shown) == 3 and shown[-1][0] == "update_display_data":
            manager.interrupt_kernel()

    try:
        client.start_channels()
        client.wait_for_ready(120)
        endless = [*TOY, "trainer.epochs=100000", "trainer.eval_every_steps=0"]
        code = f"import recsys; recsys.train(overrides={endless}, run_dir='run')"
        reply = client.execute_interactive(code, output_hook=heard, timeout=300)
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    assert (reply["content"]["ename"], result_of("run")["status"]) == ("Interrupted", "interrupted")
    bars = [content for kind, content in shown if kind.endswith("display_data")]
    assert len({bar["transient"]["display_id"] for bar in bars}) == 1
    assert "<progress" in bars[-1]["data"]["text/html"]
    assert "rows/s" in bars[-1]["data"]["text/plain"]
    assert f"Saved step {result_of('run')['steps']:,}" in "".join(
        own["text"] for kind, own in shown if kind == "stream"
    )


def test_tables_are_freed_with_their_run_or_model(frame, monkeypatch):
    create, handles = FusedBackend.__init__, []

    def created(backend, *arguments):
        create(backend, *arguments)
        handles.append(weakref.ref(backend._handle))

    monkeypatch.setattr(FusedBackend, "__init__", created)
    model = recsys.train(frame, "click", QUICK).load()
    model.predict(frame)
    assert [handle() is None for handle in handles] == [True, False]
    del model
    gc.collect()
    assert handles[1]() is None


def test_mistakes_raise_an_error_that_names_them(frame):
    model = recsys.train(frame, "click", QUICK, "run").load()
    Path("file").touch()
    odd = frame.assign(odd=[[1], "a"] * 500)
    for call, message in [
        (lambda: recsys.train(frame, "clik", QUICK), "^the frame has no column named clik; did you mean click"),
        (lambda: recsys.train(frame[:0], "click"), "the frame is empty: it has no rows"),
        (lambda: recsys.train(frame), "data.label"),
        (lambda: recsys.train(frame.assign(click=[0, 1, 2, 0] * 250), "click"), "^the frame, row 2: click is '2'"),
        (lambda: recsys.train(odd, "click"), "odd holds lists in some rows"),
        (lambda: recsys.train(odd, "click", [*QUICK, "data.categorical=[user,ODD]"]), "ODD holds lists in some rows"),
        (lambda: recsys.train(odd, "click", [*QUICK, "data.group=odd"]), "^the frame, row 0: odd holds lists in some"),
        (lambda: recsys.train(frame, frame["click"]), "label must be the name of a column, got Series"),
        (lambda: recsys.train(frame, "click", join=[frame]), "join must be a dict"),
        (lambda: model.predict(frame, events=frame), "events takes no table in memory"),
        (lambda: model.evaluate(odd, by="odd"), "odd holds lists in some rows and single values in others$"),
        (lambda: recsys.train(frame, "click", "model=fm"), "overrides must be a list"),
        (lambda: recsys.train(frame, "click", ["modle=fm"]), "did you mean model"),
        (lambda: recsys.train(frame, "click", ["data.path=t.csv"]), "data.path is given both"),
        (lambda: recsys.train(frame, "click", QUICK, "file/run"), "Not a directory"),
        (lambda: recsys.train(frame[1:], "click", QUICK, "run"), "holds a run on other rows"),
        (lambda: recsys.train(np.zeros((3, 3)), "click"), "the frame must be .*, got ndarray"),
        (lambda: recsys.load("nowhere"), "nowhere is not a run's folder"),
        (lambda: recsys.load("run", step=1), "does not exist"),
        (lambda: model.predict(frame.drop(columns="price")), "the frame has no column named price"),
        (lambda: model.predict(frame.assign(price="dear")), "the frame, row 0: price is 'dear', expected a number"),
        (lambda: model.predict(frame.assign(user=pd.to_timedelta(1))), "user holds durations"),
        (lambda: model.predict(pd.concat([frame, frame["user"]], axis=1)), "the frame has 2 columns named user"),
        (lambda: model.predict(frame["user"]), "got Series"),
        (lambda: model.predict(pl.DataFrame()), "the frame is empty"),
        (lambda: model.predict("gone.csv"), "input: gone.csv does not exist"),
        (lambda: model.predict(frame, evnts="log"), "did you mean events"),
        (lambda: model.evaluate(frame.drop(columns="click")), "the frame: the label is missing"),
        (lambda: model.evaluate(frame, step=1), "step is an argument of recsys.load"),
        (lambda: model.evaluate(), "input is not set"),
        (lambda: recsys.train(overrides=TOY).load().predict(frame), "synthetic rows, which have no named columns"),
        (lambda: recsys.train(overrides=TOY).load().predict(frame, data={}), "synthetic rows, which have no named"),
    ]:
        with pytest.raises(RecsysError, match=message):
            call()


def test_ids_that_are_written_another_way_draw_one_warning_at_the_callers_line(frame):
    model = recsys.train(frame, "click", QUICK).load()
    with pytest.warns(UserWarning, match="of the ids in user were not seen") as caught:
        list(map(model.predict, [frame.assign(user="u" + frame["user"].astype(str))] * 3))
    assert [one.filename for one in caught] == [__file__]
