"""The tutorial, with its commands and programs as they are printed, on a smaller log and with a shorter race."""

import json
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from recsys.composition import compose
from tests.conftest import USER_ENVIRONMENT
from tests.toys import blocks, result_of

SMALLER = {"generate": ["events_per_day=1500"], "auto": ["trainer.max_seconds=0.001"]}
WITHOUT_RECSYS = """
import sys
sys.modules["recsys"] = sys.modules["recsys_kernels"] = None
{}
assert len(clicked) > 5
np.savez("outputs.npz", **outputs)
"""
(JOB,) = blocks("tutorial.md", "yaml")


def test_the_readme_and_the_shipped_experiment_have_the_tutorials_job():
    assert (blocks("README.md", "yaml"), len(JOB.splitlines()) <= 30) == ([JOB], True)
    Path("job.yaml").write_text(JOB)
    shipped = compose(["+experiment=video_feed", "data.path=feed/log"])
    assert compose(["+experiment=job.yaml"]) == shipped.replace(name="job", expected_data=None)


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.usefixtures("store")
def test_from_a_raw_log_to_a_served_ranker(recsys):
    Path("job.yaml").write_text(JOB)
    for line in "".join(blocks("tutorial.md", "sh")).splitlines():
        words = shlex.split(line)[1:]
        done = recsys(*words, *SMALLER.get(words[0], []))
        assert done.returncode == 0, line + done.stdout + done.stderr

    week, last = result_of("runs/week"), result_of("runs/day9")
    assert week["test"]["tasks"].keys() == {"click", "like", "watch"}
    assert min(week["test"]["tasks"]["click"]["auc"], last["before"]["tasks"]["click"]["auc"]) > 0.6
    assert [Path(link["run_dir"]).name for link in last["lineage"]] == ["week", "day8", "day9"]
    assert {"clicked_tags", "tag", "hour"} < json.loads(Path("why/explain.json").read_text())["importance"].keys()

    in_python, exported = (text.replace("500", "100") for text in blocks("tutorial.md", "python"))  # fewer videos
    Path("rank.py").write_text(in_python)
    Path("serve.py").write_text(WITHOUT_RECSYS.format(exported))
    subprocess.run([sys.executable, "serve.py"], env=USER_ENVIRONMENT, check=True)
    for task, scores in runpy.run_path("rank.py")["scores"].items():
        assert (scores.shape, scores.std() > 0) == ((100,), True)
        np.testing.assert_allclose(np.load("outputs.npz")[f"score_{task}"], scores, rtol=1e-4, atol=1e-5)
