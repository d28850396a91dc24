"""The manual's examples, run as they are printed."""

import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Glob

from recsys.commands.train import train as train_run
from recsys.composition import compose
from recsys.config.commands import COMMAND_KEYS
from recsys.config.options import CONF
from tests.conftest import USER_ENVIRONMENT
from tests.events import logs
from tests.toys import PAGES, ROOT, TOY_MODEL, as_text, blocks, click_table, command, composed, criteo_rows, result_of

MOST_WORDS = 23_000  # as `wc -w` counts them, generated pages included
EXPERIMENTS = sorted(path.stem for path in CONF.glob("experiment/*.yaml"))


def write_the_readers_files(page):
    """The data that the pages suppose, and the files that this one shows under their names."""
    Path("clicks.csv").write_text(as_text(click_table(1000), ","))
    Path("new.csv").write_text(as_text(click_table(300, seed=1), ","))
    logs.write(*logs.made_up(rows=2000))
    logs.write_csv("requests.csv", [{"time": 2 * logs.START, "user": "u1", "item": item} for item in range(3, 20)])
    Path("train.tsv").write_text(as_text(criteo_rows(300)))
    for text in blocks(page, "(?:yaml|python)"):
        if name := re.search(r"^# (\S+\.(?:py|yaml))$", text, re.MULTILINE):
            Path(name[1]).parent.mkdir(parents=True, exist_ok=True)
            Path(name[1]).write_text(text)


@pytest.mark.parametrize(
    "page",
    [  # write-a-model.md has the installed `recsys` find a module in the current folder
        pytest.param(page, marks=[pytest.mark.afresh] * (page == "write-a-model.md"))
        for page in PAGES
        if blocks(page, "sh quick")
    ],
)
@pytest.mark.usefixtures("store")
def test_the_quick_commands_of_a_page(page):
    write_the_readers_files(page)
    environment = USER_ENVIRONMENT | {"PATH": f"{Path(sys.executable).parent}:{USER_ENVIRONMENT['PATH']}"}
    for script in blocks(page, "sh quick"):
        done = subprocess.run(["bash", "-ec", script], env=environment, capture_output=True, text=True, timeout=900)
        assert done.returncode == 0, script + done.stdout + done.stderr
        assert "warning" not in (done.stdout + done.stderr).lower(), script + done.stdout + done.stderr
    assert {result_of(path.parent)["status"] for path in Path().rglob("result.json")} == {"finished"}


@pytest.mark.afresh  # the process in which `export` checks its work
def test_the_nightly_job_publishes_a_good_day_and_stops_at_a_bad_one():
    header, *rows = click_table(3000)
    flipped = [[row[0], str(1 - int(row[1])), *row[2:]] for row in rows[2500:]]
    for day, own in {"2024-01-01": rows[:2000], "2024-01-02": rows[2000:2500], "2024-01-03": flipped}.items():
        Path(f"log/date={day}").mkdir(parents=True)
        Path(f"log/date={day}/0.csv").write_text(as_text([header, *own], ","))
    data = ["data=table", "data.path=log/date=2024-01-01", "data.label=click", "tracking.mlflow=false"]
    data += ["data.categorical=[user]", "data.dense=[price]"]
    train_run(compose([*data, *TOY_MODEL, "optimizer.lr=0.02", "trainer.epochs=5", "run_dir=runs/first"]))
    Path("runs/latest").symlink_to("first")
    Path("nightly.sh").write_text(blocks("retrain-daily.md", "sh nightly")[0])
    environment = USER_ENVIRONMENT | {"PATH": f"{Path(sys.executable).parent}:{USER_ENVIRONMENT['PATH']}"}
    for day, status in (("2024-01-02", 0), ("2024-01-03", 1)):
        done = subprocess.run(["sh", "nightly.sh", day], env=environment, capture_output=True, text=True, timeout=900)
        assert (done.returncode, "check the data" in done.stderr) == (status, bool(status)), done.stdout + done.stderr
    assert [path.name for path in Path("models").iterdir()] == [Path("runs/latest").resolve().name] == ["2024-01-02"]


def other_training_commands():
    for page in PAGES.keys() - {"README.md", "tutorial.md"}:  # test_whole_job.py runs that job
        for line in "".join(blocks(page, "sh")).replace("\\\n", "").splitlines():
            words = shlex.split(line, comments=True)
            if "recsys" in words[:-1] and (words := words[words.index("recsys") + 1 :])[0] not in COMMAND_KEYS:
                yield [word for word in words if word not in ("plan", "prepare", "-m")]


def first_value(word):
    """Of an override that sweeps."""
    override = OverridesParser.create().parse_override(word)
    if isinstance(override.value(), Glob):
        return f"{override.get_key_element()}={override.value().filter(EXPERIMENTS)[0]}"
    if override.is_interval_sweep():
        return f"{override.get_key_element()}={override.value().start}"
    if override.is_sweep_override():
        return f"{override.get_key_element()}={next(override.sweep_string_iterator())}"
    return word


@pytest.mark.parametrize("overrides", sorted(other_training_commands()), ids=" ".join)
def test_the_settings_of_a_command_that_needs_time_or_hardware(overrides):
    assert compose([*map(first_value, overrides)]) != composed(())


@pytest.mark.parametrize(("page", "script"), [("keys.md", "keys_page.py"), ("python-reference.md", "python_page.py")])
def test_a_generated_page_is_current(page, script):
    written = runpy.run_path(str(ROOT / "scripts" / script))["page"]()
    assert written == PAGES[page].read_text(), "run scripts/document-keys"


def test_the_manual_stays_within_its_words():
    words = {name: len(page.read_text().split()) for name, page in PAGES.items()}
    assert sum(words.values()) <= MOST_WORDS, words


def test_tables_in_your_own_loop():
    Path("example.py").write_text(blocks("fit-large-tables.md", "python")[0])
    names = runpy.run_path("example.py")
    assert names["losses"][-1] < 0.1 < 0.6 < names["losses"][0]
    assert names["tables"].hash_counts() == {"users": {"size": 2, "admissions": 2, "evictions": 0}}


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([\w/.-]+)?(?:#([\w-]+))?\)", PAGES[page].read_text()):
        path = PAGES[page].parent / (target or page)
        prose = re.sub(r"(?ms)^```.*?^```", "", path.read_text())
        titles = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
        assert anchor in ["", *(re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles)], path


@pytest.mark.afresh  # the process in which `export` checks its work
def test_serving_an_export():
    Path("t.csv").write_text(as_text(click_table(200), ","))
    data = ["data=table", "data.path=t.csv", "data.label=click", "data.ignore=[age,ad slot]"]
    train_run(compose([*data, *TOY_MODEL, "run_dir=run", "tracking.mlflow=false"]))
    command("export", run_dir="run", output="model")
    Path("example.py").write_text(blocks("serve-a-model.md", "python")[0])
    names = runpy.run_path("example.py")
    scores, ranked = (names[name]["score"].numpy() for name in ("outputs", "ranked"))
    assert 0 < scores.min() < scores.max() < 1
    assert (ranked.shape, ranked[0]) == ((3,), pytest.approx(scores[0]))


@pytest.mark.filterwarnings("error::UserWarning")
def test_the_examples_in_python():
    write_the_readers_files("use-python.md")
    Path("example.py").write_text("\n".join(blocks("use-python.md", "python")))
    names = runpy.run_path("example.py")
    assert names["run"].result["test"]["auc"] > 0.6
    assert (len(names["best"]), Path("why/explain.html").exists()) == (2, True)
