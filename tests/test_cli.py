"""The command as a user types it."""

import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest

from recsys import RecsysError
from tests.toys import INSTRUCTION_SETS, TOY, as_text, command, criteo_rows, result_of, train


def imported(done):
    return {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


@pytest.mark.afresh
def test_the_default_run_closes_most_of_the_gap_and_says_nothing_else(recsys):
    done = recsys()
    assert (done.returncode, done.stderr) == (0, "")
    (folder,) = Path("outputs").glob("2*")
    test = result_of(folder)["test"]
    assert test["auc"] - 0.5 >= 0.8 * (test["best_possible_auc"] - 0.5)
    for expected in ("lazy_adam", "rows/s", f"{test['best_possible_auc']:.4f}", "trainer.epochs", "mlflow ui"):
        assert expected in done.stdout
    assert "\x1b" not in done.stdout


@pytest.mark.afresh
def test_one_seed_gives_one_digest_in_any_process(recsys):
    options = [*TOY, "model.dropout=0.2", "model.batch_norm=true", "trainer.epochs=2", "trainer.clip_norm=1"]
    assert recsys(*options, "run_dir=a", PYTHONHASHSEED="1").returncode == 0
    assert recsys("-m", *options, "seed=1,0", "run_dir=b${seed}", PYTHONHASHSEED="2").returncode == 0
    assert result_of("a")["weights_digest"] == result_of("b0")["weights_digest"] != result_of("b1")["weights_digest"]


def test_the_portable_kernels_train_the_same_model(recsys):
    options = [*TOY, "optimizer=sgd", "trainer.epochs=3"]
    assert "our kernels (portable)" in recsys(*options, "run_dir=a", RECSYS_ISA="portable").stdout
    recsys(*options, "run_dir=b")
    assert result_of("a")["test"]["logloss"] == pytest.approx(result_of("b")["test"]["logloss"], abs=1e-5)
    refused = recsys(*options, RECSYS_ISA="sse9")
    assert refused.stderr.startswith("error: RECSYS_ISA is 'sse9', but this processor runs only:")
    assert refused.stderr.count("\n") == 1


@pytest.mark.skipif("avx2" not in INSTRUCTION_SETS, reason="needs AVX2")
@pytest.mark.parametrize("precision", ["float32", "mixed_bfloat16"])
def test_neither_the_threads_nor_the_width_of_the_vectors_change_a_bit(recsys, precision):
    options = [*TOY, f"trainer.precision={precision}", "model.top_hidden=[150,70]", "model.dropout=0.2"]
    options += ["trainer.global_batch_size=300", f"model.batch_norm={precision == 'float32'}"]
    said = recsys(*options, "run_dir=a", RECSYS_ISA="avx2", TF_NUM_INTRAOP_THREADS="1").stdout
    assert ("bfloat16 saves no time here" in said) == (precision != "float32")
    widest = next(name for name in INSTRUCTION_SETS if name != "avx512_bf16" or precision == "float32")
    recsys(*options, "run_dir=b", RECSYS_ISA=widest, TF_NUM_INTRAOP_THREADS="5")
    assert result_of("a")["weights_digest"] == result_of("b")["weights_digest"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("trian", "unknown command trian; did you mean train?"),
        ("optimizer.lrr=1", "unknown key optimizer.lrr; did you mean optimizer.lr?"),
        ("train +optimizer.lrr=1", "unknown key optimizer.lrr; did you mean optimizer.lr?"),
        ("data=criteo_tsv data.path=day_0", "data.path: day_0 does not exist"),
        ("data=criteo_tsv data.path=bad.tsv data.test_path=t*.gz", "data.test_path: t*.gz matches no file"),
        ("data=criteo_tsv data.path=bad.tsv", "bad.tsv, line 4: label is 'x', expected 0 or 1"),
        ("data=binary data.path=bad.tsv", "data.path: nothing in bad.tsv says who wrote it"),
        ("run_dir=bad.tsv", "run_dir: bad.tsv is a file"),
        (" ".join([*TOY, "optimizer=sgd optimizer.lr=1e30"]), "the loss is nan at step 2"),
    ],
)
def test_bad_input_gets_one_line_and_a_failure(recsys, arguments, message):
    Path("bad.tsv").write_text(as_text(criteo_rows(3)) + "x" + "\t1" * 39 + "\n")
    done = recsys(*arguments.split())
    assert done.returncode == 1
    assert done.stderr.startswith(f"error: {message}")
    assert done.stderr.count("\n") == 1


def test_help_and_cfg_run_nothing(recsys):
    assert all(word in recsys("--help").stdout for word in ("prepare", "dlrm_criteo_sample", "warmup_poly"))
    assert "cross_rank: null" in recsys("model=dcnv2", "--cfg", "job").stdout
    assert not list(Path().iterdir())


@pytest.mark.afresh
def test_help_lists_a_commands_keys_and_the_users_options_without_the_heavy_imports(recsys):
    Path("mine/experiment").mkdir(parents=True)
    Path("mine/experiment/my_try.yaml").touch()
    done = recsys("--config-dir", "mine", "--help", PYTHONPROFILEIMPORTTIME="1")
    assert "my_try" in done.stdout
    assert {"yaml", "tensorflow", "hydra", "mlflow"} & imported(done) == {"yaml"}
    assert "id_columns=" in recsys("predict", "--help").stdout


@pytest.mark.afresh
def test_a_shipped_model_trains_without_importing_keras(recsys):
    done = recsys(*TOY, PYTHONPROFILEIMPORTTIME="1")
    assert (done.returncode, {"tensorflow.python", "keras.src.layers"} & imported(done)) == (0, {"tensorflow.python"})


def test_a_flag_may_stand_between_overrides_and_a_config_that_is_not_found_gets_a_hint(recsys):
    Path("a=b/experiment").mkdir(parents=True)
    Path("a=b/experiment/q.yaml").write_text(headless := "defaults:\n  - override /model: fm\n")
    assert "--config-dir DIR adds your own" in recsys("+experiment=q").stderr
    assert "must be `# @package _global_`" in recsys("+experiment=q", "--config-dir", "a=b").stderr
    Path("a=b/experiment/q.yaml").write_text("# @package _global_\n" + headless)
    shown = recsys("+experiment=q", "--config-dir", "a=b", "seed=7", "--cfg", "job", "optimizer=sgd").stdout
    assert all(line in shown for line in ("recsys.models.FM", "seed: 7", "kind: sgd"))


def test_concurrent_prepares_build_the_cache_once(start):
    Path("log.tsv").write_text(as_text(criteo_rows(500)))
    processes = [start("prepare", "data=criteo_tsv", "data.path=log.tsv") for _ in range(3)]
    outputs = [process.communicate()[0] for process in processes]
    assert sum("Preparing about" in output for output in outputs) == 1
    assert all("400 train, 50 valid, 50 test rows" in output for output in outputs)


@pytest.mark.afresh
def test_a_terminal_gets_a_progress_bar():
    screen, device = pty.openpty()
    command = [sys.executable, "-m", "recsys", *TOY, "trainer.epochs=3"]
    with subprocess.Popen(command, stdout=device, env=os.environ | {"TERM": "xterm", "COLUMNS": "120"}) as process:
        os.close(device)
        shown = b""
        while b"Results are in" not in shown:
            shown += os.read(screen, 65536)
    os.close(screen)
    assert process.returncode == 0
    assert "━" in shown.decode()


@pytest.mark.parametrize("strategy", ["single", "mirrored", "horovod"])
def test_a_run_whose_output_is_cut_off_saves_and_ends_quietly(start, strategy):
    process = start(*TOY, f"strategy={strategy}", "run_dir=run", "trainer.epochs=100000")
    next(line for line in process.stdout if line.startswith("step"))
    process.stdout.close()
    assert (process.stderr.read(), process.wait()) == ("", 141)
    assert result_of("run")["status"] == "interrupted"
    assert list(Path("run/checkpoints").iterdir())


@pytest.mark.parametrize(
    "arguments", ["--help", "--cfg job", "plan", "evaluate run_dir=run split=test", "report input=run"]
)
def test_any_command_ends_quietly_once_nobody_reads_its_output(start, arguments):
    train("run_dir=run", "trainer.epochs=20", "optimizer.lr=0.01")
    process = start(*arguments.split(), *TOY * (arguments == "plan"))
    process.stdout.close()
    assert process.stderr.read() == ""
    assert process.wait() in (0, 141)


def test_a_miscalibrated_run_says_so_and_so_does_its_report(capsys):
    for keys, is_warned in {"optimizer.lr=1e-6 run_dir=a": True, "optimizer.lr=0.01 run_dir=b": False}.items():
        mean = train(*keys.split(), "trainer.epochs=20")["valid"]["mean_prediction"]
        assert (f"miscalibrated: its mean prediction is {mean:.3g} where" in capsys.readouterr().out) == is_warned
        command("report", input=keys[-1])
        assert ("far from the mean label" in capsys.readouterr().out) == is_warned


def test_one_feature_is_too_few_for_dlrm_and_the_models_that_it_names_work():
    one = "data.table_sizes=[9]", "data.dense_features=0"
    with pytest.raises(RecsysError, match="needs two features, and the data has only C1; model=mlp and model=logistic"):
        train(*one)
    assert train(*one, "model=mlp")["status"] == "finished"
