"""Runs that do not count, and damaged files."""

import json
import random
from pathlib import Path

import pytest

from recsys.reports import notes
from recsys.reports.curves import read_curves
from recsys.reports.reading import Run, read_run
from recsys.reports.table import columns_of
from tests.reports.reading import compared, page, write
from tests.toys import curve, result_of


def test_only_finished_real_runs_are_averaged(copy):
    copy("good", valid=0.6)
    for seed, status in enumerate(["diverged", "failed", "interrupted"], 1):
        copy(status, seed=seed, valid=0.99, result={"status": status, "error": "why\n not" * (status == "failed")})
    (copy("killed", seed=4) / "result.json").unlink()
    copy("rehearsal", seed=5, valid=0.99, rehearsal=True, result={"rehearsal": True})
    for name, lr in [("never began", 0.5), ("refused", -1)]:
        folder = copy(name, optimizer={"lr": lr})
        for file in ("provenance.json", "metrics.jsonl"):
            (folder / file).unlink()
        (folder / "result.json").write_text(json.dumps({"status": "failed", "error": "no memory"}))
    comparison = compared()
    (group,) = comparison.rows
    assert group.score("valid", "auc").values == (0.6,)
    assert [column.cells for column in columns_of(comparison) if column.heading == "n"] == [["1 of 5"]]
    assert {one.name: (one.status, one.reason) for one in comparison.left_out} == {
        "diverged": ("diverged", "it stopped after 24 steps"),
        "failed": ("failed", "why not"),
        "interrupted": ("interrupted", "it stopped after 24 steps"),
        "killed": ("unfinished", "it has no result.json, so it is still running or was killed"),
        "never began": ("failed", "no memory"),
        "refused": ("failed", "no memory"),
        "rehearsal": ("rehearsal", "it ran small, on generated data"),
    }
    write()
    cells = page().cells
    assert cells[cells.index("never began") :][:4] == ["never began", "optimizer.lr=0.5, seed=0", "failed", "no memory"]
    assert "| refused |  | failed | no memory |" in Path("runs/report/report.md").read_text()
    assert "Left out: 1 diverged, 3 failed, 1 interrupted" in Path("runs/report/report.tex").read_text()


@pytest.mark.parametrize(
    ("file", "text", "reason"),
    [
        ("result.json", '{"status": "fini', "result.json is cut off"),
        ("result.json", "[]", "result.json is cut off, or no JSON object"),
        ("result.json", '{"status": "finished", "valid": null}', "result.json has no usable valid"),
        ("result.json", '{"status": "finished", "valid": {"rows": 1, "auc": NaN}}', "no usable valid.auc"),
        ("provenance.json", "", "provenance.json is cut off"),
        ("provenance.json", None, "provenance.json cannot be read"),
        ("config.yaml", "seed: [", "config.yaml does not hold a run's settings"),
        ("config.yaml", "", "config.yaml does not hold a run's settings"),
        ("config.yaml", None, "config.yaml is missing"),
    ],
)
def test_a_damaged_file_costs_its_run(copy, file, text, reason):
    copy("good")
    path = copy("bad", seed=1) / file
    path.unlink() if text is None else path.write_text(text)
    comparison = compared()
    assert [run.name for group in comparison.rows for run in group.runs] == ["good"]
    assert [(one.status, reason in one.reason) for one in comparison.left_out] == [("damaged", True)]


def test_a_file_cut_anywhere_never_gives_another_score(copy):
    folder, draw = copy("a"), random.Random(0)
    auc, statuses = result_of(folder)["valid"]["auc"], set()
    for path in sorted(folder.glob("[a-z]*.*")):
        whole = path.read_bytes()
        for _ in range(8):
            path.write_bytes(whole[: draw.randrange(len(whole))] + draw.choice([b"", b"\0" * 9, b"\xff"]))
            run = read_run(folder, "a")
            statuses.add("counts" if isinstance(run, Run) else run.status)
            if isinstance(run, Run):
                assert run.score("valid", "auc") == auc
                assert len(read_curves(run, "auc").valid) <= 3
        path.write_bytes(whole)
    assert statuses == {"counts", "damaged"}


def test_damaged_metrics_cost_only_curves(copy, capsys):
    cut, gone = copy("cut"), copy("gone", seed=1)
    points = [list(point) for point in curve(cut, "valid/auc").items()]
    with (cut / "metrics.jsonl").open("a") as file:
        file.write('{"step": 99, "valid/auc": 0.')
    (gone / "metrics.jsonl").unlink()
    comparison = compared()
    assert len(comparison.rows[0].runs) == 2
    assert [curves.valid.tolist() for curves in comparison.curves.values()] == [points, []]
    write()
    assert capsys.readouterr().err.splitlines() == [f"warning: {fault}" for fault in notes.curve_faults(comparison)]
    assert "The curves of cut lack 1 damaged line" in Path("runs/report/report.html").read_text()
    assert "gone has no curves" in Path("runs/report/report.html").read_text()


def test_a_long_curve_is_thinned_to_means(copy):
    folder = copy("a")
    (folder / "metrics.jsonl").write_text("".join(f'{{"step": {i}, "train/loss": {i % 2}}}\n' for i in range(2000)))
    loss = read_curves(read_run(folder, "a"), "auc").loss
    assert loss.tolist() == [[10 * i + 4.5, 0.5] for i in range(200)]
