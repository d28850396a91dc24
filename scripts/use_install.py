"""For scripts/check-install: a new user's first commands, in the current folder and this interpreter's environment."""

import csv
import json
import random
import subprocess
import sys
from pathlib import Path

import recsys


def run(arguments: str, may_warn: bool = False) -> str:
    print("$ recsys", arguments, flush=True)
    done = subprocess.run(["recsys", *arguments.split()], capture_output=True, text=True)
    said = done.stdout + done.stderr
    assert done.returncode == 0, said
    assert may_warn or "warning" not in said.lower(), said
    return done.stdout


def main() -> None:
    assert Path(recsys.__file__).is_relative_to(sys.prefix), recsys.__file__
    assert "dlrm_8gpu" in run("--help")

    assert "our kernels" in run("")
    (default,) = (json.loads(path.read_text()) for path in Path("outputs").glob("*/result.json"))
    assert default["test"]["auc"] > 0.75, default
    assert Path("outputs/mlflow.db").is_file()

    generator = random.Random(0)
    users = [generator.randrange(20) for _ in range(2000)]
    rows = "".join(f"{user % 2},u{user},{generator.choice('abc')},{generator.random():.3f}\n" for user in users)
    Path("clicks.csv").write_text("click,user,ad,price\n" + rows)
    data = "data=table data.path=clicks.csv data.label=click trainer.global_batch_size=64 trainer.epochs=4"
    run(f"{data} trainer.monitor=logloss strategy=multiworker strategy.workers=2 run_dir=two")
    assert json.loads(Path("two/result.json").read_text())["workers"] == 2

    run("predict run_dir=two input=clicks.csv output=scores.csv")
    scores = [float(row["score"]) for row in csv.DictReader(Path("scores.csv").read_text().splitlines())]
    assert [score > 0.5 for score in scores] == [user % 2 == 1 for user in users]

    run("export run_dir=two output=model")  # which loads it in a fresh process, and compares it with predict
    assert Path("model/saved_model.pb").is_file()
    run("report input=two")  # whose page needs a template from the package
    assert Path("two/report/report.html").is_file()
    assert recsys.load("two").rank({"user": "u1"}, {"ad": ["a", "b"], "price": [0.5, 0.1]}).min() > 0.5
    run("explain run_dir=two split=test output=why", may_warn=True)
    assert json.loads(Path("why/explain.json").read_text())["leaks"][0]["feature"] == "user"
    whole_job()


def whole_job() -> None:
    """The tutorial's, on a smaller log and with a shorter race. New videos draw warnings."""
    run("generate output=feed events_per_day=1500")
    run("auto +experiment=video_feed data.path=feed/log trainer.max_seconds=1 run_dir=day7")
    run("explain run_dir=day7 split=test output=day7-why", may_warn=True)
    assert "clicked_tags" in json.loads(Path("day7-why/explain.json").read_text())["importance"]
    for day in (8, 9):
        run(f"continue_from=day{day - 1} data.path=feed/later/date=2024-01-0{day} run_dir=day{day}", may_warn=True)
    assert json.loads(Path("day9/result.json").read_text())["before"]["tasks"]["click"]["auc"] > 0.6
    run("export run_dir=day9 output=ranker")
    assert Path("ranker/saved_model.pb").is_file()
    request = {"user_id": 17, "tab": 1, "hour": 20, "duration_ms": 30_000}
    scores = recsys.load("day9").rank(request, {"video_id": list(range(500))})
    assert scores["click"].shape == (500,)
    assert (scores["like"] < scores["click"]).all()


if __name__ == "__main__":
    main()
