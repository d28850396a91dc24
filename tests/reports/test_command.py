"""From folders to files."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from recsys.errors import RecsysError
from tests.reports.reading import compared, page, records, svg_texts, write
from tests.toys import ROOT, result_of

FILES = {"report.md", "report.tex", "report.csv", "report.html", "report.svg", "runs.csv"}


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.name in FILES}


def test_the_command_on_real_runs(real, recsys):
    done = recsys("report", f"input={real}", "output=out", "baseline=optimizer.lr:0.02", PYTHONPROFILEIMPORTTIME="1")
    assert done.returncode == 0, done.stderr[-2000:]
    assert "matplotlib" in done.stderr
    assert "tensorflow" not in done.stderr
    assert contents("out").keys() == FILES

    rows = {row["optimizer.lr"]: row for row in records("out/report.csv")}
    results = {lr: [result_of(real / f"lr{lr}/seed{seed}") for seed in (0, 1)] for lr in ("0.02", "0.2")}
    assert rows.keys() == results.keys()
    for lr, row in rows.items():
        for split, metric in [("valid", "auc"), ("valid", "logloss"), ("test", "auc"), ("test", "logloss")]:
            scores = np.array([result[split][metric] for result in results[lr]])
            assert float(row[f"{split}_{metric}"]) == pytest.approx(scores.mean())
            assert float(row[f"{split}_{metric}_std"]) == pytest.approx(scores.std(ddof=1))
            assert f"{scores.mean():.4f}±{scores.std(ddof=1):.4f}" in done.stdout
        for key in ("seconds", "rows_per_second"):
            assert float(row[key]) == pytest.approx(np.mean([result[key] for result in results[lr]]))
    assert (rows["0.2"]["pairs"], rows["0.02"]["pairs"]) == ("2", "")
    assert "diverged: diverged: the loss is" in done.stdout
    assert {run["run"]: run["status"] for run in records("out/runs.csv") if not run["valid_auc"]} == {
        "diverged": "diverged",
        "rehearsal": "rehearsal",
    }

    html = page("out")
    assert "script" not in html.tags
    assert html.links == ["#left-out"]
    scores, against, learning, calibration = html.plots
    assert scores == svg_texts(Path("out/report.svg").read_bytes())
    assert {"validation AUC", "test AUC", "test − baseline"} < set(scores)
    assert {"optimizer.lr", "0.02", "0.2"} < set(against)
    assert {"training loss", "epoch"} < set(learning)
    assert "mean prediction" in calibration


def test_a_run_of_format_1():
    write(input=str(ROOT / "tests/runs/format-1/run"), output="out")
    (row,) = records("out/report.csv")
    assert [row[key] for key in ("model", "n", "valid_auc", "valid_auc_std", "test_auc")] == [
        *("dcnv2", "1", "0.75", "", "0.65625")
    ]
    assert len(page("out").plots) == 3


def test_lists_globs_and_links_find_each_run_once(copy):
    for seed, path in enumerate(["a/1", "a/deep/er/2", "b [x]/3"]):
        copy(path, seed=seed)
    Path("runs/a/again").symlink_to("..", target_is_directory=True)
    Path("runs/notes.txt").write_text("no folder")
    Path("runs/a/config.yaml").write_text("seed: 7")  # the user's own
    artifacts = Path("runs/mlflow-artifacts/0123/artifacts")
    artifacts.mkdir(parents=True)
    for name in ("config.yaml", "result.json"):
        shutil.copy(f"runs/a/1/{name}", artifacts)
    for given, seeds in [
        ("runs", [0, 1, 2]),
        (["runs/*", "runs/a/1", str(Path("runs").resolve())], [0, 1, 2]),
        ("runs/b [x]", [2]),
        (["runs/a/deep/../1", "runs/*/3"], [0, 2]),
    ]:
        comparison = compared(input=given)
        assert ([run.seed for run in comparison.rows[0].runs], comparison.left_out) == (seeds, [])


def test_the_report_of_a_glob_goes_beside_its_matches(copy):
    copy("a1")
    write(input="runs/a*")
    assert [run["run"] for run in records("runs/report/runs.csv")] == ["a1"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"input": "nowhere"}, "input: nowhere does not exist"),
        ({"input": "runs/z*"}, r"input: runs/z\* matches no file"),
        ({"input": "runs/a/result.json"}, "is not a folder"),
        ({"input": "empty"}, "there is no run in or below empty"),
        ({"input": "runs/b"}, r"no run in runs/b can be reported \(1 interrupted\)"),
        ({"output": "runs/a/result.json"}, "output: runs/a/result.json is a file"),
        ({"output": "runs/a/result.json/x"}, "output: cannot write to"),
        ({"metric": "f1"}, "metric must be one such as auc"),
    ],
)
def test_bad_input_is_named(copy, keys, message):
    copy("a")
    copy("b", result={"status": "interrupted"})
    Path("empty").mkdir()
    with pytest.raises(RecsysError, match=message):
        write(**keys)


def test_only_a_reports_own_files_are_replaced(copy, capsys):
    copy("a")
    write()
    first = contents("runs/report")
    Path("runs/report/notes.txt").write_text("mine")
    write()
    assert contents("runs/report") == first

    copy("b", seed=1)
    write()
    assert records()[0]["n"] == "2"
    assert Path("runs/report/notes.txt").read_text() == "mine"

    copy("c", seed=2)
    Path("runs/report/report.tex").write_text("edited for the paper")
    before = contents("runs/report")
    with pytest.raises(RecsysError, match=r"report\.tex was not written by a report, or has been edited"):
        write()
    assert contents("runs/report") == before

    Path("report.md").write_text("my thesis")
    capsys.readouterr()
    with pytest.raises(RecsysError, match=r"output: report\.md was not written by a report"):
        write(output=".")
    assert contents(".") == {"report.md": b"my thesis"}
    assert "validation" in capsys.readouterr().out


def test_a_crash_among_the_files_does_not_block_the_next_report(copy, monkeypatch):
    copy("a")
    write()
    copy("b", seed=1)
    synced, fsync = [], os.fsync

    def failing(descriptor):
        synced.append(fsync(descriptor))
        if len(synced) == 3:
            raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", failing)
    with pytest.raises(RecsysError, match="No space left"):
        write()
    assert records()[0]["n"] == "1"
    write()
    assert records()[0]["n"] == "2"
