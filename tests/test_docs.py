"""The manual's examples, run as they are printed."""

import gzip
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from recsys.composition import compose
from recsys.config.commands import COMMAND_KEYS
from recsys.training import run
from tests.conftest import USER_ENVIRONMENT
from tests.toys import ROOT, TOY_MODEL, as_text, click_table, command, criteo_rows, result_of

PAGES = {page.name: page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}


def blocks(page, fence):
    return re.findall(rf"^```{fence}\n(.*?)^```", PAGES[page].read_text(), re.DOTALL | re.MULTILINE)


def write_the_readers_files(page):
    """The data that the pages suppose, and the files that this one shows under their names."""
    Path("clicks.csv").write_text(as_text(click_table(1000), ","))
    Path("new.csv").write_text(as_text(click_table(300, seed=1), ","))
    Path("ratings.csv.gz").write_bytes(gzip.compress(Path("clicks.csv").read_bytes().replace(b"click", b"liked")))
    Path("train.tsv").write_text(as_text(criteo_rows(300)))
    for text in blocks(page, "(?:yaml|python)"):
        if name := re.search(r"^# (\S+\.(?:py|yaml))$", text, re.MULTILINE):
            Path(name[1]).parent.mkdir(parents=True, exist_ok=True)
            Path(name[1]).write_text(text)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "sh quick")])
def test_the_quick_commands_of_a_page(page):
    write_the_readers_files(page)
    environment = USER_ENVIRONMENT | {"PATH": f"{Path(sys.executable).parent}:{USER_ENVIRONMENT['PATH']}"}
    for script in blocks(page, "sh quick"):
        done = subprocess.run(["bash", "-ec", script], env=environment, capture_output=True, text=True, timeout=900)
        assert done.returncode == 0, script + done.stdout + done.stderr
        assert "warning" not in (done.stdout + done.stderr).lower(), script + done.stdout + done.stderr
    assert {result_of(path.parent)["status"] for path in Path().rglob("result.json")} == {"finished"}


def other_training_commands():
    for page in PAGES:
        for line in "".join(blocks(page, "sh")).replace("\\\n", "").splitlines():
            if "recsys" in (words := shlex.split(line, comments=True)):
                words = words[words.index("recsys") + 1 :]
                if words and words[0] not in ("-m", *COMMAND_KEYS):
                    yield [word for word in words if word not in ("plan", "prepare")]


@pytest.mark.parametrize("overrides", other_training_commands(), ids=" ".join)
def test_the_settings_of_a_command_that_needs_time_or_hardware(overrides):
    Path("here").touch()
    assert compose([re.sub(r"^data.path=.*", "data.path=here", word) for word in overrides]) != compose()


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


def test_links_between_pages_lead_somewhere():
    links = [
        (page.parent / target if target else page, anchor)
        for page in PAGES.values()
        for target, anchor in re.findall(r"\]\(([\w/]+\.md)?#?([\w-]*)\)", page.read_text())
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
    Path("example.py").write_text(blocks("checkpoints.md", "python")[0])
    scores = runpy.run_path("example.py")["outputs"]["score"].numpy()
    assert 0 < scores.min() < scores.max() < 1
