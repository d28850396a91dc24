"""`evaluate` and `predict`."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import log_loss

from recsys import RecsysError
from recsys.commands.train import train as train_run
from recsys.composition import compose
from recsys.data.reading import streams
from recsys.data.sources import open_data
from tests.toys import TOY_MODEL, as_text, click_table, command, criteo_rows, result_of, train, write_binary

HEADER, *ROWS = click_table(200, 1)
COMMON = [*TOY_MODEL, "optimizer.lr=0.03", "trainer.epochs=3", "tracking.mlflow=false", "run_dir=run"]


@pytest.fixture
def table_run():
    Path("train.csv").write_text(as_text(click_table(900), ","))
    Path("test.csv").write_text(as_text([HEADER, *ROWS], ","))
    data = ["data=table", "data.path=train.csv", "data.test_path=test.csv", "data.label=click", "data.group=user"]
    settings = compose([*data, *COMMON, "model.pooling=mean", "model.batch_norm=true"])
    return settings, train_run(settings)


def scores(input, output="scores.csv", **keys):
    command("predict", run_dir="run", input=input, output=output, **keys)
    return (pl.read_csv if output.endswith("csv") else pl.read_parquet)(output)["score"].to_numpy()


def test_evaluate_prints_one_object_that_agrees_with_the_runs_test_and_with_predict(recsys, table_run):
    settings, result = table_run
    done = recsys("evaluate", "run_dir=run", "input=test.csv", "batch_size=7")
    assert (done.returncode, done.stderr) == (0, "")
    found = json.loads(done.stdout)
    for key in ("rows", "auc", "gauc", "pr_auc", "thresholded_auc", "auc_standard_error", "logloss"):
        assert found[key] == pytest.approx(result["test"][key], abs=1e-6)
    assert (found["step"], len(found["calibration"])) == (result["weights_step"], 10)
    assert log_loss([int(row[1]) for row in ROWS], scores("test.csv")) == pytest.approx(found["logloss"], abs=1e-6)
    prepared = open_data(settings.data, print).folder / "test"
    assert command("evaluate", run_dir="run", input=str(prepared))["gauc"] == pytest.approx(found["gauc"])
    assert command("evaluate", run_dir="run", input="test.csv", group="age")["gauc"] != pytest.approx(found["gauc"])
    other = open_data(settings.data.model_copy(update={"min_count": 90}), print).folder / "test"
    with pytest.raises(RecsysError, match="another encoding"):
        command("evaluate", run_dir="run", input=str(other))


@pytest.mark.usefixtures("table_run")
def test_a_score_depends_on_its_row_alone_and_every_row_gets_one(monkeypatch):
    expected = scores("test.csv")
    monkeypatch.setattr(streams, "CHUNK_CHARACTERS", 900)
    strange = [[""] * 5, ["unseen", "unseen", "a|b|c|d|e|f|unseen", "1e30", "-1"]]
    Path("new.tsv").write_text(as_text(row[::-1] for row in [HEADER[2:], *strange, *(row[2:] for row in ROWS[::-1])]))
    found = scores("new.tsv", "scores.parquet")
    np.testing.assert_allclose(found[2:], expected[::-1], atol=1e-6)
    assert np.isfinite(found).all()
    pl.read_csv("test.csv").write_parquet("test.parquet")
    np.testing.assert_allclose(scores(["test.parquet", "test.csv"]), [*expected, *expected], atol=1e-6)
    with pytest.raises(RecsysError, match=r"new\.tsv: the label is missing"):
        command("evaluate", run_dir="run", input="new.tsv")


@pytest.mark.usefixtures("table_run")
def test_ids_pass_through_as_they_are_and_none_becomes_a_formula():
    plain = ["007", "NA", "-5", "12345678901234567890", 'a,"b"\nc', "Köln"]
    formulas = ["=1+1", "+SUM(A1)", "-2+3", "@x", "-"]
    with Path("new.csv").open("w") as file:
        csv.writer(file).writerows([["=id", *HEADER[2:]], *([one, *ROWS[0][2:]] for one in plain + formulas)])
    for name in ("out.csv", "out.parquet"):
        command("predict", run_dir="run", input="new.csv", output=name, id_columns=["=id", "user"])
    with Path("out.csv").open() as file:
        header, *rows = csv.reader(file)
    assert header == ["'=id", "user", "score"]
    assert [row[0] for row in rows] == [*plain, *(f"'{one}" for one in formulas[:-1]), "-"]
    assert pl.read_parquet("out.parquet")["=id"].to_list() == plain + formulas


@pytest.mark.usefixtures("table_run")
def test_a_fault_leaves_what_was_there():
    Path("scores.csv").write_text("mine")
    Path("bad.csv").write_text(as_text([HEADER, *ROWS, ROWS[0][:3]], ","))
    for keys, message in [
        ({"input": "bad.csv"}, "bad.csv, line 202: 3 fields"),
        ({"input": "scores.csv"}, "part of the input"),
        ({"input": "test.csv", "id_columns": "idd"}, "did you mean id"),
        ({"input": "test.csv", "step": 1}, "takes the checkpoint of another step"),
        ({"input": "test.csv", "output": "train.csv"}, "among the run's own data"),
        ({"input": "test.csv", "inptu": 1}, "did you mean input"),
    ]:
        with pytest.raises(RecsysError, match=message):
            scores(**keys)
    assert [(path.name, path.read_text()) for path in Path().glob("scores*")] == [("scores.csv", "mine")]
    vocabulary = Path("run/encoding/vocabulary-0.npy")
    vocabulary.write_bytes(vocabulary.read_bytes()[:-1] + b"\xff")
    with pytest.raises(RecsysError, match="encoding is damaged"):
        scores("test.csv")
    for path in Path("run").glob("checkpoints/*/table-0-0.rows"):
        path.write_bytes(path.read_bytes()[::-1])
    with pytest.raises(RecsysError, match=r"table-0-0\.rows is damaged"):
        scores("test.csv")


def test_criteo_rows_without_a_label_or_of_one_class():
    rows = criteo_rows(500)
    for name, own in {
        "log": rows,
        "unlabelled": [row[1:] for row in rows],
        "zeros": [["0", *row[1:]] for row in rows],
    }.items():
        Path(name).write_text(as_text(own))
    train_run(compose(["data=criteo_tsv", "data.path=log", "data.hash_buckets=11", "data.multi_hot=2", *COMMON]))
    np.testing.assert_array_equal(scores("unlabelled"), scores("log"))
    with pytest.raises(RecsysError, match="the label is missing"):
        command("evaluate", run_dir="run", input="unlabelled")
    found = command("evaluate", run_dir="run", input="zeros")
    assert (found["rows"], found["auc"]) == (500, None)
    assert found["note"].startswith("AUC is undefined")


def test_binary_rows():
    random = np.random.default_rng(0)
    for split, metadata in {"train": {"vocab_sizes": [5, 5]}, "test": {}}.items():
        write_binary(
            f"set/{split}",
            *(random.integers(high, size=(99, n), dtype=np.int32) for high, n in ((2, 1), (9, 13), (5, 2))),
            **metadata,
        )
    result = train_run(compose(["data=binary", "data.path=set", *COMMON]))
    assert command("evaluate", run_dir="run", input="set/test")["logloss"] == pytest.approx(result["test"]["logloss"])
    assert len(scores("set/test")) == 99
    Path("log").write_text(as_text(criteo_rows(5)))
    for input, message in {"set": "holds train and test; name one", "log": "cannot encode text"}.items():
        with pytest.raises(RecsysError, match=message):
            scores(input)


def test_from_another_folder_a_run_finds_its_model_and_its_data_and_spares_that(recsys, monkeypatch):
    Path("job [1]").mkdir()
    monkeypatch.chdir("job [1]")
    Path("clicks.csv").write_text(clicks := as_text(click_table(300), ","))
    Path("new.csv").write_text(clicks)
    Path("own.py").write_text("from recsys.models import MLPModel\n\nclass Own(MLPModel):\n    pass\n")
    options = "data=table data.path=clicks.csv data.label=click model=mlp model._target_=own.Own tracking.mlflow=false"
    assert recsys(*options.split(), "run_dir=../run").returncode == 0
    monkeypatch.chdir("..")
    shutil.copytree("job [1]", "copy")

    done = recsys("export", "run_dir=run", "output=model")
    assert (done.returncode, "warning" in done.stderr) == (0, False), done.stderr
    assert "job [1]/clicks.csv" in done.stdout + done.stderr
    monkeypatch.chdir("copy")
    for output in ("../job [1]/clicks.csv", "clicks.csv"):
        done = recsys("predict", "run_dir=../run", "input=new.csv", f"output='{output}'")
        assert ("is among the run's own data" in done.stderr, Path(output).read_text()) == (True, clicks)


def test_an_edited_model_file_is_named_when_scoring_and_when_resuming(monkeypatch, capsys):
    monkeypatch.syspath_prepend(Path.cwd())
    source = Path("edited.py")
    source.write_text("from recsys.models import MLPModel\n\nclass Own(MLPModel):\n    pass\n")
    Path("t.csv").write_text(as_text(click_table(300), ","))
    options = "data=table data.path=t.csv data.label=click model=mlp model._target_=edited.Own tracking.mlflow=false"
    train_run(settings := compose([*options.split(), "run_dir=run", "trainer.max_steps=2"]))
    for steps, warnings in ((3, 0), (4, 2)):
        command("predict", run_dir="run", input="t.csv", output="scores.csv")
        train_run(settings.replace(trainer={"max_steps": steps}))
        assert "".join(capsys.readouterr()).count("edited.py has changed since the run began") == warnings
        source.write_text(source.read_text() + "# edited\n")


def test_a_run_stores_its_models_source_with_what_that_imports(recsys):
    files = {
        "mine/__init__.py": "",
        "mine/net.py": "import numpy, recsys.models as m\nfrom .parts import base\nclass Own(m.MLPModel): ...\n",
        "mine/parts/base.py": "from sizes import WIDTH\n",
        "sizes.py": "WIDTH = 1\n",
    }
    for name, text in (files | {"mine/unused.py": "", "t.csv": as_text(click_table(99), ",")}).items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    keys = "data=table data.path=t.csv data.label=click model=mlp model._target_=mine.net.Own tracking.mlflow=false"
    assert recsys(*keys.split(), "run_dir=run").returncode == 0
    copy = Path("run/model-source")
    assert {str(path.relative_to(copy)): path.read_text() for path in copy.rglob("*.*")} == files

    Path("sizes.py").write_text("WIDTH = 22\n")
    predict = "predict", "run_dir=run", "input=t.csv", "output=scores.csv"
    for arguments in (predict, ("rerun", "run_dir=run")):
        done = recsys(*arguments)
        assert "sizes.py has changed since the run began (run/model-source/sizes.py" in done.stdout + done.stderr
    shutil.rmtree("mine")
    Path("sizes.py").unlink()
    assert "set PYTHONPATH=run/model-source" in recsys(*predict).stderr
    done = recsys(*predict, PYTHONPATH=str(copy))
    assert (done.returncode, "warning" in done.stderr) == (0, False), done.stderr


def test_a_runs_own_held_out_rows_are_scored_from_any_folder(table_run, monkeypatch):
    _, result = table_run
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    for split in ("valid", "test"):
        found = command("evaluate", run_dir="../run", split=split)
        for key in ("rows", "auc", "gauc", "logloss"):
            assert found[key] == pytest.approx(result[split][key], abs=1e-6)
        shutil.rmtree("../outputs", ignore_errors=True)  # the second split is prepared again
    Path("../test.csv").write_text(as_text([HEADER, *ROWS[1:]], ","))
    for keys, message in [
        ({}, "input is not set; give input=FILE, or split=test"),
        ({"split": "test", "input": "x"}, "input and split are both set"),
        ({"split": "test", "group": "age"}, "group is for input=FILE"),
        ({"split": "test"}, "the run's data has changed"),
    ]:
        with pytest.raises(RecsysError, match=message):
            command("evaluate", run_dir="../run", **keys)


def test_a_split_of_generated_rows_or_none():
    result = train("run_dir=run", "data.test_rows=0")
    assert command("evaluate", run_dir="run", split="valid")["auc"] == pytest.approx(result["valid"]["auc"], abs=1e-6)
    with pytest.raises(RecsysError, match="run has no test rows"):
        command("evaluate", run_dir="run", split="test")


@pytest.mark.usefixtures("table_run")
def test_a_report_shows_grouped_auc(capsys):
    gauc = result_of("run")["test"]["gauc"]
    capsys.readouterr()
    command("report", input="run", output="report")
    for text in (capsys.readouterr().out, *(Path(f"report/report.{end}").read_text() for end in ("md", "tex", "html"))):
        assert ("GAUC" in text, f"{gauc:.4f}" in text) == (True, True)
    assert [pl.read_csv(f"report/{name}.csv")["test_gauc"].item() for name in ("report", "runs")] == [gauc] * 2
