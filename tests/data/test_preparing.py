"""The cache: built once, resumed after a kill, the same on Dask, and never stale."""

import gzip
import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from distributed import LocalCluster

from recsys import RecsysError
from recsys.config.sources import Table
from recsys.data import progress
from tests.toys import all_rows, as_text, criteo_rows, load, wait_for

CRITEO = [
    "data=criteo_tsv",
    "data.path=day_*",
    "data.encoding=vocabulary",
    "data.split=random",
    "data.standardize=true",
]


@pytest.fixture(autouse=True)
def _days(_in_a_fresh_folder):
    Path("day_0").write_text(as_text(criteo_rows(300)))
    Path("day_1.gz").write_bytes(gzip.compress(as_text(criteo_rows(200, 1)).encode()))


def contents(cache_dir):
    (folder,) = (path for path in Path(cache_dir).iterdir() if path.is_dir())
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def prepare(monkeypatch):
    started = []

    def prepare(*overrides, stall=""):
        monkeypatch.setenv("STALL", stall)
        command = [sys.executable, "-m", "tests.data.divided", "prepare", *CRITEO, "data.threads=1", *overrides]
        started.append(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        return started[-1]

    yield prepare
    for process in started:
        process.kill()
        process.wait()


@pytest.mark.parametrize("stall", ["parsing-4/3", "counting-2/result", "merging-9/result", "encoding-3/result"])
def test_after_a_kill_only_unfinished_work_is_redone(prepare, stall):
    killed = prepare(stall=stall)
    wait_for(Path("stalled").exists)
    killed.send_signal(signal.SIGKILL)
    killed.wait()
    before = Path("steps").read_text().split()
    assert [path.suffix for path in Path("outputs/cache").iterdir() if path.is_dir()] == [".partial"]
    resumed = prepare()
    assert "shards are done already" in resumed.communicate()[0]
    steps = Path("steps").read_text().split()
    assert (steps[len(before)], len(set(steps))) == (stall, len(steps))
    load(*CRITEO, "data.cache_dir=unbroken")
    assert contents("outputs/cache") == contents("unbroken")


def test_runs_that_start_together_build_it_once(prepare):
    outputs = [process.communicate()[0] for process in [prepare() for _ in range(3)]]
    assert sum("Preparing about" in output for output in outputs) == 1
    assert len({output.split("fingerprint")[1] for output in outputs}) == 1


def test_a_dask_cluster_writes_the_same_bytes_and_names_the_same_faults(divide, tmp_path, monkeypatch):
    load(*CRITEO, "data.cache_dir=here")
    divide(20_000, 8000, 9000)
    (elsewhere := tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(elsewhere)
    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster:
        monkeypatch.chdir(tmp_path)
        on_dask = [*CRITEO, f"data.dask_scheduler={cluster.scheduler_address}"]
        load(*on_dask, "data.cache_dir=there")
        assert contents("there") == contents("here")
        with cluster.get_client() as client:
            executed = client.run(lambda dask_worker: dask_worker.state.executed_count).values()
        assert min(executed) > 5
        with Path("day_0").open("a") as file:
            file.write("2" + "\t" * 39 + "\n")
        with pytest.raises(RecsysError, match=r"^day_0, line 301: label is '2'"):
            load(*on_dask)


def test_the_cache_is_in_soks_layout():
    data, _ = load(*CRITEO)
    metadata = json.loads((data.folder / "train/metadata.json").read_text())
    types = {f"{name}_raw_type" for name in ("label", "dense", "category")}
    assert metadata.keys() == {"vocab_sizes", "dense_log", "hotness_per_table", *types}
    ids = np.fromfile(data.folder / "test/category.bin", metadata["category_raw_type"]).reshape(-1, 26)
    np.testing.assert_array_equal(ids, all_rows(data.datasets["test"]).ids)


def test_a_cache_with_bags_and_extras_opens_as_binary_data():
    Path("t.csv").write_text("y,tags,w\n" + "1,a|b,2\n0,a,0.5\n" * 10)
    data, _ = load("data=table", "data.path=t.csv", "data.label=y", "data.weight=w", "data.group=w")
    again, _ = load("data=binary", f"data.path={data.folder}")
    assert again.schema == data.schema
    np.testing.assert_equal(vars(all_rows(again.datasets["valid"])), vars(all_rows(data.datasets["valid"])))


def test_every_setting_that_can_change_the_bytes_names_the_folder():
    Path("t.csv").write_text("y,a,t,v\n" + "".join(f"{i % 2},{'ab'[i % 2]},{i},1 2\n" for i in range(20)))
    Path("s.csv").write_text("a,b\na,c\n")
    # These count only where they are set, so that the folders of format 1 keep their names.
    newer = "time=t time_zone=Europe/Oslo time_format=%s time_features=day valid_from=10 test_from=15"
    newer += " vectors=v pad_bags=true pieces=2"
    entries = ["+data.join.s={path:s.csv,key:a}", "+data.histories.h={of:a,by:a}"]
    data, _ = load("data=table", "data.path=t.csv", "data.label=y", *(f"data.{one}" for one in newer.split()), *entries)
    named = json.loads((data.folder / "manifest.json").read_text())["inputs"]["settings"]
    roles = {name: (field.json_schema_extra or {}).get("role") for name, field in Table.model_fields.items()}
    applied_later = {"path", "valid_path", "test_path", "shuffle", "multi_hot", "negative_rate", "unseen_rate"}
    applied_later |= {"sample_rows"}
    assert named.keys() == {name for name, role in roles.items() if role != "execution"} - applied_later


def test_it_states_the_disk_and_its_progress_and_refuses_a_disk_that_is_too_small(monkeypatch):
    monkeypatch.setattr(progress, "_FIRST_SECONDS", 1e-4)
    data, said = load("data=criteo_tsv", "data.path=day_*")
    assert said[1].startswith("Preparing about 500 rows from 2 files")
    assert f"needs about {500 * 160 / 1024:.1f} KiB of disk" in said[1]
    assert sum(path.stat().st_size for path in data.folder.rglob("*.bin")) == 500 * 160
    assert any(line.startswith("Parsing: ") for line in said)
    usage = shutil.disk_usage(".")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=50_000))
    with pytest.raises(RecsysError, match=r"48.8 KiB are free; make room, or set data.cache_dir"):
        load(*CRITEO)
