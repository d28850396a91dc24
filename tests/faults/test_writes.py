"""The disk fills up at each kind of write in turn. The error names the file, and the same command then goes on."""

import re
import resource
import signal
from pathlib import Path

import psutil
import pytest

from recsys import RecsysError, files
from recsys.serving import saved_model
from tests.faults import job
from tests.toys import command, train, wait_for

LIMITS = resource.getrlimit(resource.RLIMIT_FSIZE)


@pytest.fixture
def through_every_failure(monkeypatch, capsys):
    """Repeats a command until it gets through. Each time, no file can grow from the first write of a new kind on."""
    seen, failed_at = set(), []

    def about_to_write(path):
        if Path(path).absolute().is_relative_to(Path.cwd()):
            kind = job.kind_of(path).replace(".partial", "")
        else:
            kind = Path(path).name
        if kind not in seen and not failed_at:
            seen.add(kind)
            failed_at.append(kind)
            resource.setrlimit(resource.RLIMIT_FSIZE, (0, LIMITS[1]))

    def opening(path, mode="r", *arguments, real=Path.open, **options):
        if set(mode) & set("wa+"):
            about_to_write(path)
        return real(path, mode, *arguments, **options)

    def writing(path, partial=None, real=files.writing):  # other libraries open their files themselves
        about_to_write(path)
        return real(path, partial)

    def repeated(run):
        errors = {}
        with monkeypatch.context() as patched:
            patched.setattr(Path, "open", opening)
            patched.setattr(files, "writing", writing)
            while True:
                failed_at.clear()
                try:
                    return run(), errors
                except (RecsysError, OSError) as error:
                    errors[failed_at[0]] = str(error)
                finally:
                    resource.setrlimit(resource.RLIMIT_FSIZE, LIMITS)

    return repeated


def test_each_write_of_two_days_and_of_their_use_fails_in_turn(through_every_failure, monkeypatch):
    with monkeypatch.context() as elsewhere:
        Path("clean").mkdir()
        elsewhere.chdir("clean")
        job.write_inputs()
        expected = [job.trained(day)["weights_digest"] for day in job.DAYS] + [job.scores("day2")]
    job.write_inputs()
    steps = {
        "outputs/cache|day1": lambda: job.trained("day1")["weights_digest"],
        "outputs/cache|day2|day1": lambda: job.trained("day2")["weights_digest"],
        "scores.csv": lambda: job.scores("day2"),
        "scores.parquet": lambda: command("predict", run_dir="day2", input="next.csv", output="scores.parquet"),
        "dump": lambda: command("export", run_dir="day2", output="dump", format="sok"),
        "items.parquet": lambda: command(
            "export", run_dir="day2", output="items.parquet", format="vectors", feature="item", input="next.csv"
        ),
        "page": lambda: command("explain", run_dir="day2", split="test", output="page", repeats=1),
        "model|probes": lambda: command("export", run_dir="day2", output="model"),
    }
    found, count = [], 0
    for named, step in steps.items():
        result, errors = through_every_failure(step)
        found, count = [*found, result], count + len(errors)
        assert errors
        for kind, error in errors.items():
            assert re.search(rf"cannot \w+ (to )?\S*({named})\S*: .*File too large", error), (kind, error)
    assert (found[:3], count > 50) == (expected, True)
    assert not list(Path().rglob("*.partial"))


def test_a_saved_model_that_does_not_fit_is_named(monkeypatch):
    def on_a_full_disk(*arguments, real=saved_model.write_saved_model):
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, LIMITS[1]))
        try:
            real(*arguments)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, LIMITS)

    train("run_dir=run", "trainer.max_steps=1")
    monkeypatch.setattr(saved_model, "write_saved_model", on_a_full_disk)
    with pytest.raises(OSError, match=r"^cannot write \S+/model: File too large$"):
        command("export", run_dir="run", output="model")
    assert not list(Path().glob("model*"))


@pytest.mark.afresh
def test_a_killed_export_takes_its_checker_along_and_the_next_one_tidies_up(start):
    def checkers():
        return [
            one for one in psutil.process_iter(["cmdline"]) if str(Path.cwd()) in " ".join(one.info["cmdline"] or ())
        ]

    train("run_dir=run", "trainer.max_steps=1")
    process = start("export", "run_dir=run", "output=model")
    wait_for(checkers)
    (checker,) = checkers()
    wait_for(lambda: any("tensorflow" in one.path for one in checker.memory_maps()))
    checker.suspend()  # so that it cannot end by itself
    process.send_signal(signal.SIGKILL)
    process.wait()
    wait_for(lambda: not checkers())
    assert list(Path().glob("model.*.partial"))
    command("export", run_dir="run", output="model", format="sok")
    assert [path.name for path in Path().glob("model*")] == ["model"]


def test_a_writer_leaves_the_work_of_a_live_one_alone():
    with files.whole_output(Path("out")) as first:
        first.write_text("first")
        with files.whole_output(Path("out")) as second:
            second.write_text("second")
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [("out", "first")]
