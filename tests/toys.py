"""Small runs and files that many tests share."""

import functools
import json
import pkgutil
import re
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import yaml

from recsys.commands.train import train as train_run
from recsys.composition import compose
from recsys.config.commands import COMMAND_KEYS
from recsys.config.parse import parse_section
from recsys.data.sources import open_data
from recsys.distribute.cluster import find_cluster
from recsys.distribute.launcher import launch

ROOT = Path(__file__).resolve().parents[1]
PAGES = {page.name: page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
TOY_DATA = ["data.rows=1000", "data.valid_rows=500", "data.test_rows=300", "data.table_sizes=[5,9,30,200]"]
TOY_MODEL = ["model.embedding_dim=4", "model.top_hidden=[16]", "trainer.global_batch_size=128"]
TOY = [*TOY_DATA, *TOY_MODEL, "tracking.mlflow=false"]
_FLAGS = set(Path("/proc/cpuinfo").read_text().split())
_NEEDS = {"avx512_bf16": "avx512_bf16", "avx512": "avx512vl", "avx2": "avx2"}
INSTRUCTION_SETS = [*(name for name, flag in _NEEDS.items() if flag in _FLAGS), "portable"]


composed = functools.cache(compose)  # Hydra takes longer than many a test


def train(*overrides):
    """Runs that differ only in their folder are composed once."""
    folders = [one for one in overrides if re.fullmatch(r"run_dir=[a-z][\w/]*", one)]
    settings = composed((*TOY, *(one for one in overrides if one not in folders)))
    return train_run(settings.replace(run_dir=folders[-1].removeprefix("run_dir=")) if folders else settings)


def train_in_one_launch(*runs):
    """Settings of the same strategy and workers, one after the other. It spares many imports of TensorFlow."""
    with tempfile.TemporaryDirectory() as scratch:
        folders = [Path(scratch, str(number)) for number in range(len(runs))]
        for folder, settings in zip(folders, runs, strict=True):
            folder.mkdir()
            (folder / "config.yaml").write_text(yaml.safe_dump(settings.as_dict(), sort_keys=False))
        strategy = runs[0].strategy
        launch([sys.executable, "-m", "tests.distribute.batch_worker", *folders], strategy, find_cluster(strategy))


def load(*overrides):
    """The data, and what was said while opening it."""
    said = []
    settings = composed(overrides)
    return open_data(settings.data, said.append, None, settings.tasks), said


def blocks(page, fence):
    return re.findall(rf"^```{fence}\n(.*?)^```", PAGES[page].read_text(), re.DOTALL | re.MULTILINE)


def all_rows(dataset):
    return dataset.take(np.arange(dataset.rows))


def curve(run_dir, key):
    lines = map(json.loads, (Path(run_dir) / "metrics.jsonl").read_text().splitlines())
    return {line["step"]: line[key] for line in lines if key in line}


def result_of(run_dir):
    return json.loads(Path(run_dir, "result.json").read_text())


def saved_weights(run_dir):
    """Read as docs/formats.md describes them: dense weights by name, and each table's keys and rows by key."""
    folder = Path(run_dir, result_of(run_dir)["weights"])
    weights = dict(np.load(folder / "dense.npz"))
    for table in json.loads((folder / "manifest.json").read_text())["tables"]:
        keys, rows = [], []
        for piece in table["pieces"]:
            rows.append(np.fromfile(folder / f"{piece['file']}.rows", "<f4").reshape(-1, table["width"]))
            counted = piece["part"] + piece["parts"] * np.arange(piece["rows"])
            keys.append(np.fromfile(folder / f"{piece['file']}.keys", "<i8") if table["keyed"] else counted)
        order = np.argsort(np.concatenate(keys))
        weights[f"keys of {table['name']}"] = np.concatenate(keys)[order]
        weights[f"rows of {table['name']}"] = np.concatenate(rows)[order]
    return weights


def command(name, **keys):
    """One that uses a run, in this process."""
    return pkgutil.resolve_name(f"recsys.commands.{name}:{name}")(parse_section(COMMAND_KEYS[name], keys))


def click_table(count, seed=0):
    """A made-up table with a header, a bag, and missing values everywhere. The label follows `user` and `price`."""
    random = np.random.default_rng(seed)
    rows = [["id", "click", "user", "ad slot", "tags", "price", "age"]]
    for i in range(count):
        user, price = int(random.integers(20)), random.lognormal()
        tags = "|".join(random.choice(list("abcdef"), random.integers(1, 4), replace=False))
        fields = [
            str(user),
            f"{random.integers(1, 9) * 0xABCDEF1:08x}",
            tags,
            f"{price:.3f}",
            str(random.integers(5) ** 3),
        ]
        clicked = random.logistic() < 2 * (user % 2) - price
        rows.append([f"r{seed}-{i}", str(int(clicked)), *("" if random.random() < 0.1 else one for one in fields)])
    return rows


def wait_for(condition):
    deadline = time.monotonic() + 200
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.2)


def criteo_rows(count, seed=0):
    """Made-up fields in Criteo's form, with missing values everywhere. The label follows C1."""
    random = np.random.default_rng(seed)
    rows = []
    for _ in range(count):
        numbers = [str(n) for n in random.integers(-3, 300, 13)]
        choices = random.integers(1, 7, 26)
        ids = [f"{int(choice) * 0x9E3779B1 % 2**32:08x}" for choice in choices]
        fields = ["" if random.random() < 0.15 else field for field in numbers + ids]
        rows.append([str(int(random.random() < choices[0] / 7)), *fields])
    return rows


def as_text(rows, separator="\t", end="\n"):
    return "".join(separator.join(row) + end for row in rows)


def write_binary(folder, labels, dense, ids, **metadata):
    folder = Path(folder)
    folder.mkdir(parents=True)
    for name, values in (("label", labels), ("dense", dense), ("category", ids)):
        values.tofile(folder / f"{name}.bin")
    if metadata:
        (folder / "metadata.json").write_text(json.dumps(metadata))
