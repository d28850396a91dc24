"""Input from an object store: rclone's S3 server, on loopback."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import recsys
from recsys import RecsysError
from recsys.composition import compose
from recsys.data.remote import local
from tests.events import logs
from tests.toys import TOY_MODEL, command

RCLONE = shutil.which("rclone", path=f"{sys.prefix}/rclone/bin:{os.environ['PATH']}")


@pytest.fixture
def bucket(monkeypatch, tmp_path):
    """The folder that s3://data is."""
    if not RCLONE:
        pytest.skip("it needs rclone 1.65 or newer, which scripts/test installs where there is micromamba")
    (folder := tmp_path / "store/data").mkdir(parents=True)
    options = ["--addr", "127.0.0.1:0", "--auth-key", "key,secret", "--dir-cache-time", "0s", "--config", os.devnull]
    with subprocess.Popen(
        [RCLONE, "serve", "s3", folder.parent, *options], stderr=subprocess.PIPE, text=True
    ) as server:
        try:
            url = next(found[0] for line in server.stderr if (found := re.search(r"http://127.0.0.1:\d+", line)))
            variables = {"ENDPOINT_URL": url, "ACCESS_KEY_ID": "key", "SECRET_ACCESS_KEY": "secret"}
            for name, value in (variables | {"EC2_METADATA_DISABLED": "true", "DEFAULT_REGION": "us-east-1"}).items():
                monkeypatch.setenv(f"AWS_{name}", value)
            for name in ("AWS_ENDPOINT_URL_S3", "AWS_PROFILE", "AWS_SESSION_TOKEN"):
                monkeypatch.delenv(name, raising=False)
            yield folder
        finally:
            server.kill()


def test_a_log_and_its_side_tables_train_and_score_as_their_files_do(bucket, capsys):
    logs.write(*logs.made_up())
    shutil.copytree("log", bucket / "log/date=2024-01-01")
    for name in ("items.csv", "users.csv"):
        shutil.copy(name, bucket)
    sides = [f"data.join.{name}.path='${{beside:${{data.path}},{name}.csv}}'" for name in ("items", "users")]
    keys = [*logs.KEYS, *TOY_MODEL, "data.path=s3://data/log", *sides]
    run = recsys.train(overrides=keys, run_dir="run")
    assert "Fetching 3 files of s3://data/log" in capsys.readouterr().out
    assert run.result["weights_digest"] == recsys.train(overrides=[*logs.KEYS, *TOY_MODEL]).result["weights_digest"]
    capsys.readouterr()
    assert recsys.train(overrides=keys, run_dir="again").result["weights_digest"] == run.result["weights_digest"]
    assert not re.search("Fetching|Preparing", capsys.readouterr().out)

    model, remote = run.load(), "s3://data/log/date=2024-01-01"
    command("predict", run_dir="run", input=f"{remote}/*.csv", events=remote, output="scores.parquet")
    np.testing.assert_array_equal(pl.read_parquet("scores.parquet")["score"], model.predict("log", events="log"))
    assert model.evaluate(split="test", by="city")["segments"].keys() == {"c0", "c1", "c2", "(missing)"}
    command("export", run_dir="run", output="model", check_input=f"{remote}/0.csv")
    command("export", run_dir="run", format="vectors", feature="item", input="s3://data/items.csv", output="v.parquet")
    assert len(pl.read_parquet("v.parquet")) == 22
    following = recsys.train(f"{remote}/1.csv", overrides=["continue_from=run"])
    assert following.result["before"]["rows"] == 100


def test_the_copies_follow_the_store(bucket):
    def fetched(pattern):
        local([pattern], Path("mirror"), "input", said.append)
        return {
            path.relative_to("mirror/s3/data").as_posix(): path.read_text()
            for path in Path("mirror/s3/data").rglob("*.*")
        }

    said = []
    for name in ("a/1.csv", "a/b c/2.csv.gz", "a/3.txt", "ab/4.csv"):
        (bucket / name).parent.mkdir(parents=True, exist_ok=True)
        (bucket / name).write_text("old")
    assert fetched("s3://data/a/*.csv") == {"a/1.csv": "old"}
    assert fetched("s3://data/a/").keys() == {"a/1.csv", "a/b c/2.csv.gz", "a/3.txt"}
    times = (bucket / "a/1.csv").stat()
    (bucket / "a/1.csv").write_text("new")  # of the same size and time
    os.utime(bucket / "a/1.csv", ns=(times.st_atime_ns, times.st_mtime_ns))
    (bucket / "a/3.txt").unlink()
    assert fetched("s3://data/a") == {"a/1.csv": "new", "a/b c/2.csv.gz": "old"}
    assert fetched("s3://data/**/[0-9].csv").keys() == {"a/1.csv", "a/b c/2.csv.gz", "ab/4.csv"}
    assert [text.split()[1] for text in said] == ["1", "2", "1", "1"]


def test_what_cannot_be_fetched_is_named(bucket, monkeypatch):
    (bucket / "a.csv").write_text("click\n")
    for url, message in [
        ("s3://data/b.csv", "data.path: s3://data/b.csv does not exist"),
        ("s3://other/a.csv", "data.path: s3://other/a.csv does not exist"),
        ("s3://key:secret@data/a.csv", "^data.path must be s3://BUCKET/NAME; credentials and the server come from"),
        ("s3://data/../a.csv", "must be s3://BUCKET/NAME"),
        ("ftp://data/a.csv", "ftp:// cannot be read"),
    ]:
        with pytest.raises(RecsysError, match=message):
            recsys.train(url, "click")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(RecsysError, match=r"cannot fetch s3://data/a\.csv: .*AWS_ACCESS_KEY_ID"):
        recsys.train("s3://data/a.csv", "click")


def test_nothing_is_written_to_a_store():
    for key in ("run_dir", "data.cache_dir"):
        with pytest.raises(RecsysError, match="s3:// is for input only"):
            compose([f"{key}=s3://data/a"])
    with pytest.raises(RecsysError, match="gs:// is for input only"):
        command("predict", run_dir="run", input="a.csv", output="gs://data/a.csv")
