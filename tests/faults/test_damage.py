"""Every kind of stored file is cut, changed by one bit, and deleted. The result is the same, or the file is named."""

import contextlib
import json
import os
import re
import shutil
from pathlib import Path

import pytest

from recsys import RecsysError, checksums
from recsys.runs.checkpoint import Checkpoint
from recsys.runs.ending import _result_from_files
from recsys.runs.folder import RunFolder
from recsys.runs.opening import open_run_data
from recsys.sweeps.record import SweepRecord
from recsys.sweeps.space import Point
from recsys.tracking import metrics_file
from recsys.tuning.record import RaceRecord
from tests.continuing import days
from tests.faults import job
from tests.toys import TOY, command, composed, curve, load, result_of, train

REMEDY = r"(?i)restore|remove|resum|step=N|prepare"


def flip(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


HARMS = {"cut": lambda path: os.truncate(path, path.stat().st_size // 2), "flipped": flip, "deleted": Path.unlink}


def one_of_each_kind(folder):
    files = (path for path in sorted(Path(folder).rglob("*")) if path.is_file() and path.stat().st_size)
    return list({job.kind_of(path): path for path in files}.values())


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file() and path.suffix != ".lock"}


@contextlib.contextmanager
def restored(*folders):
    for folder in folders:
        shutil.copytree(folder, f"{folder}.kept")
    try:
        yield
    finally:
        for folder in folders:
            shutil.rmtree(folder)
            Path(f"{folder}.kept").rename(folder)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    with contextlib.chdir(root := tmp_path_factory.mktemp("damage")):
        job.write_inputs()
        job.trained("day1")
        shutil.copytree("outputs/cache", "first cache")
        job.trained("day2")
    return root


@pytest.mark.parametrize("harm", HARMS)
def test_a_damaged_cache_is_prepared_again(trained, monkeypatch, harm):
    monkeypatch.chdir(trained)
    settings, whole = composed((*job.DAYS["day1"], "data.cache_dir='first cache'")), contents("first cache")
    paths = one_of_each_kind("first cache")
    assert len(paths) >= 15
    for path in paths:
        HARMS[harm](path)
        open_run_data(settings, (said := []).append)
        assert contents("first cache") == whole, path
        assert any(line.startswith(f"warning: {path} is damaged") for line in said), path


@pytest.mark.parametrize("harm", HARMS)
def test_a_damaged_run_gives_the_same_result_or_names_the_file_and_the_remedy(trained, monkeypatch, capsys, harm):
    monkeypatch.chdir(trained)
    scores, digest = job.scores("day2"), result_of("day2")["weights_digest"]
    kept = result_of("day2")["weights"]
    paths = [path for path in one_of_each_kind("day2") if "checkpoints" not in path.parts]
    paths += one_of_each_kind(Path("day2", kept))
    assert len(paths) >= 26

    def works(use, expected):
        try:
            found = use()
        except RecsysError as error:
            text = str(error)
        else:
            assert found == expected or f"{path} is damaged" in capsys.readouterr().err, path
            return True
        assert path.name in text or f"{path.parent} is damaged" in text, (path, text)
        assert re.search(REMEDY, text), text
        return False

    for path in paths:
        with restored("day2"):
            HARMS[harm](path)
            served = works(lambda: job.scores("day2"), scores)
            resumed = works(lambda: job.trained("day2")["weights_digest"], digest)
            if path.parts[1] in ("encoding", "stored_events", "id_counts", "seen.npz", "profile.json", "day.json"):
                assert resumed, path
                assert served or job.scores("day2") == scores, path


def test_a_changed_key_of_a_result_is_named_or_harmless():
    train("run_dir=run")
    text, refused = Path("run/result.json").read_text(), set()
    for key in dict.fromkeys(re.findall(r'"(\w+)":', text)):
        Path("run/result.json").write_text(text.replace(f'"{key}":', f'"{key}x":', 1))
        try:
            train("run_dir=run")
        except RecsysError as error:
            refused |= {key} if re.match(r"run/result\.json is damaged: .*; if you remove it", str(error)) else {None}
    assert {"status", "steps", "weights_step", "valid", "auc", "mean_label"} <= refused - {None} == refused


def test_a_run_without_its_provenance_still_knows_its_rows_and_one_without_counts_is_not_continued():
    days.first("data.min_count=9")
    Path("day1/provenance.json").unlink()
    keys = (*days.FIRST, "data.min_count=9", "run_dir=day1")
    with pytest.raises(RecsysError, match="holds a run on other rows"):
        job.train(composed((*keys, f"data.path={days.write_day(2)}")))
    shutil.rmtree("day1/id_counts")
    with pytest.raises(RecsysError, match="day1/id_counts is damaged: it is missing; resume that run"):
        days.continued(2)
    days.first("data.min_count=9")
    assert "code_revision" in RunFolder("day1").provenance
    assert days.continued(2)["status"] == "finished"


def test_a_resumed_run_verifies_its_inherited_encoding_once(monkeypatch):
    days.first()
    days.continued(2)
    real, verified = checksums.Stamp.fault_of, []
    monkeypatch.setattr(checksums.Stamp, "fault_of", lambda stamp, path: verified.append(path) or real(stamp, path))
    days.continued(2, "trainer.epochs=2")
    assert verified.count(Path("day2/inherited/encoding/encoding.json")) == 1


def test_a_changed_setting_is_told_from_a_changed_command(capsys):
    train("run_dir=run", "seed=4")
    (path := Path("run/config.yaml")).write_text(path.read_text().replace("\nseed: 4", "\nseed: 5"))
    with pytest.raises(RecsysError, match=r"config\.yaml is damaged: its checksum is wrong; restore it"):
        train("run_dir=run", "seed=4")
    command("evaluate", run_dir="run", split="test")
    assert "warning: run/config.yaml is damaged" in capsys.readouterr().err


@pytest.mark.parametrize("lost", [1, 20, 300])
def test_a_resumed_run_does_not_append_to_a_cut_line(lost):
    keys = "run_dir=run", "tracking.log_every_steps=1"
    train(*keys, "trainer.max_steps=8", "trainer.test=false")
    os.truncate(path := Path("run/metrics.jsonl"), path.stat().st_size - lost)
    assert _result_from_files(RunFolder("run"))["steps"] == 8
    train(*keys, "trainer.max_steps=12")
    assert all(map(metrics_file.parsed, path.read_bytes().splitlines(keepends=True)))
    assert {1, 2, 9, 10, 11, 12} <= curve("run", "train/loss").keys()


def test_a_cache_without_checksums_gets_them_and_its_cut_files_are_named():
    Path("t.csv").write_text("y,a\n" + "0,p\n1,q\n" * 20)
    data, _ = load(*(keys := ["data=table", "data.path=t.csv", "data.label=y"]))
    (sums := data.folder / checksums.FILE).unlink()
    (manifest := data.folder / "manifest.json").write_text(manifest.read_text().replace('"sealed": true,', ""))
    assert not any("Preparing" in line for line in load(*keys)[1])
    sums.unlink()
    HARMS["cut"](data.folder / "encoding/vocabulary-0.npy")
    with pytest.raises(RecsysError, match=rf"vocabulary-0\.npy is damaged: .*; remove {data.folder}, and it is"):
        job.train(composed((*keys, "model=logistic", "tracking.mlflow=false")))


def test_a_prepared_folder_is_verified_as_binary_data_too():
    data, _ = load(*TOY)
    flip(data.folder / "train/dense.bin")
    with pytest.raises(RecsysError, match=r"train/dense\.bin is damaged: its checksum is wrong; prepare it again"):
        load("data=binary", f"data.path={data.folder}")


def test_a_large_folder_is_not_read_again_at_once_unless_it_was_touched(monkeypatch):
    monkeypatch.setattr(checksums, "_LARGE_BYTES", 1)
    (path := Path("rows")).write_bytes(b"abcd")
    checksums.seal(Path())
    checksums.verify(Path())
    with monkeypatch.context() as patched:
        patched.delattr(checksums.Stamp, "fault_of")
        checksums.verify(Path())
    Path("other").write_bytes(b"abce")
    Path("other").replace(path)
    with pytest.raises(RecsysError, match="rows is damaged"):
        checksums.verify(Path())


@pytest.mark.parametrize("moment", ["open", "held_open", "verify"])
def test_a_checkpoint_that_a_live_run_replaces_is_not_called_damaged(monkeypatch, moment):
    for name, steps in (("live", 4), ("ahead", 8)):
        train(f"run_dir={name}", f"trainer.max_steps={steps}", "trainer.keep_checkpoints=1", "trainer.keep_best=false")
    Path("live/result.json").unlink()
    live, real, calls = RunFolder("live"), getattr(Checkpoint, moment), []

    def meanwhile(*arguments):
        calls.append(arguments)
        if len(calls) == 1 + (moment == "open"):  # the first opening only finds which step is wanted
            RunFolder("ahead").checkpoint(8).rename(live.checkpoint(8))
            shutil.rmtree(live.checkpoint(4))
        return real(*arguments)

    monkeypatch.setattr(Checkpoint, moment, meanwhile)
    checkpoint = live.weights()
    assert checkpoint.manifest.step == (4 if moment == "verify" else 8)
    assert dict(checkpoint.arrays("dense.npz"))


@pytest.mark.parametrize("harm", ["cut", "flipped"])
def test_the_records_of_a_search_and_a_race_are_named(harm):
    settings = composed(tuple(TOY))
    Path("race").mkdir()
    RaceRecord.open(Path(), settings).write()
    SweepRecord(Path(), settings, "key", True).begun(Point({"seed": 2}, {}, False), Path("trial"))
    HARMS[harm](Path("race/auto.json"))
    record = json.loads((path := Path("sweep.json")).read_text())
    path.write_text(json.dumps(record | {"searches": {"key": [{"seed": 3}]}}))
    if harm == "cut":
        HARMS[harm](path)
    with pytest.raises(RecsysError, match=r"auto\.json is damaged: .*; choose another run_dir"):
        RaceRecord.open(Path(), settings)
    with pytest.raises(RecsysError, match=r"^sweep\.json is .*(remove it|move it away)"):
        SweepRecord(Path(), settings, "key", True)
