"""The manual's examples, run as they are printed."""

import json
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from recsys.composition import compose
from recsys.training import run
from tests.toys import ROOT, TOY_DATA, TOY_MODEL, as_text, click_table, command


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.DOTALL | re.MULTILINE)


def test_the_page_of_keys_is_current():
    written = subprocess.run(
        [sys.executable, ROOT / "scripts/keys_page.py"], capture_output=True, text=True, check=True
    )
    assert written.stdout == (ROOT / "docs/keys.md").read_text(), "run scripts/document-keys"


def test_tables_in_your_own_loop():
    Path("example.py").write_text(blocks("embeddings.md", "python")[0])
    names = runpy.run_path("example.py")
    assert names["losses"][-1] < 0.1 < 0.6 < names["losses"][0]
    assert names["tables"].hash_counts() == {"users": {"size": 2, "admissions": 2, "evictions": 0}}


@pytest.mark.parametrize(("page", "model"), [("configuration.md", "DCNv2"), ("models.md", "WideDeep")])
def test_your_own_configs_and_model(recsys, page, model):
    for text in blocks(page, "yaml") + blocks(page, "python"):
        path = Path(re.search(r"^# (\S+)$", text, re.MULTILINE)[1])
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    (line,) = (text for text in blocks(page, "sh") if "--config-dir" in text)
    done = recsys(*shlex.split(line)[1:], *TOY_DATA, "tracking.mlflow=false", "run_dir=run")
    assert (done.returncode, done.stderr) == (0, "")
    assert f"{model}:" in done.stdout
    assert json.loads(Path("run/result.json").read_text())["steps"] == 50


def test_links_between_pages_lead_somewhere():
    links = [
        (page.parent / target, anchor)
        for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
        for target, anchor in re.findall(r"\]\(([\w/]+\.md)#?([\w-]*)\)", page.read_text())
    ]
    assert links
    for path, anchor in links:
        headings = [
            re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")
            for title in re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
        ]
        assert anchor in ["", *headings], path


def test_serving_an_export():
    Path("t.csv").write_text(as_text(click_table(200), ","))
    data = ["data=table", "data.path=t.csv", "data.label=click", "data.ignore=[age,ad slot]"]
    run.train(compose([*data, *TOY_MODEL, "run_dir=run", "tracking.mlflow=false"]))
    command("export", run_dir="run", output="model")
    Path("example.py").write_text(blocks("serving.md", "python")[0])
    scores = runpy.run_path("example.py")["outputs"]["score"].numpy()
    assert 0 < scores.min() < scores.max() < 1
