"""Against bytes laid out from the description of SOK's formats."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf

from recsys import RecsysError
from recsys.runs.sok_dump import Dump
from tests.toys import TOY, command, saved_weights, train

FROZEN = ["optimizer=sgd", "optimizer.lr=1e-30", "trainer.max_steps=1"]
RANDOM = np.random.default_rng(0)


def header(kind, dtype, slot=""):
    return b" " * 256 + bytes([0, 0, 0, kind]) + slot.encode().rjust(32) + bytes([0, 0, 0, dtype])


@pytest.mark.parametrize("hashed", [False, True])
def test_sharded_tables_are_written_with_ascending_keys(recsys, hashed):
    options = [
        "strategy=mirrored",
        "strategy.sharding=row_wise",
        f"embedding.hash_tables={hashed}",
        "trainer.max_steps=1",
    ]
    assert recsys(*TOY, *options, "run_dir=run").returncode == 0
    for name in ("sok", "sok_legacy"):
        command("export", run_dir="run", output=name, format=name)
    weights = saved_weights("run")
    keys, rows = weights["keys of C4"].astype("<i8").tobytes(), weights["rows of C4"].tobytes()
    assert Path("sok/C4_0-key").read_bytes() == header(0, 1) + keys
    assert Path("sok/C4_0-weight").read_bytes() == header(1, 5) + rows
    assert (Path("sok_legacy/C4_keys.file").read_bytes(), Path("sok_legacy/C4_values.file").read_bytes()) == (
        keys,
        rows,
    )
    slots = {slot: Path(f"sok/C4_0-Adam-{slot}").read_bytes() for slot in "mv"}
    assert all(content[:296] == header(2, 5, slot) for slot, content in slots.items())
    m, v = (np.frombuffer(content, "<f4", offset=296) for content in slots.values())
    assert len(m) == weights["rows of C4"].size
    assert m.any()
    np.testing.assert_allclose(v / 0.001, (m / 0.1) ** 2, rtol=1e-3, atol=1e-30)
    assert len(list(Path("sok_legacy").iterdir())) == 8


@pytest.mark.parametrize(
    ("optimizer", "keras_class", "slots"),
    [
        ("adamax", "Adamax", ["m", "v"]),
        ("adagrad", "Adagrad", ["accumulator"]),
        ("adadelta", "Adadelta", ["accum_grad", "accum_var"]),
    ],
)
def test_the_files_have_the_names_that_sok_builds_and_load_again(optimizer, keras_class, slots):
    """SOK takes a variable's name with `_` for its punctuation, and the first of its optimizers in the class's name."""
    train("run_dir=run", f"embedding_optimizer={optimizer}", "trainer.max_steps=1", "data.table_sizes=[5,9]")
    command("export", run_dir="run", output="dump", format="sok")
    known = next(name for name in ("SGD", "Adam", "Adamax", "Adadelta", "Adagrad", "Ftrl") if name in keras_class)
    stems = [tf.Variable(0, name=name).name.replace(":", "_") for name in ("C1", "C2")]
    endings = ["key", "weight", *(f"{known}-{slot}" for slot in slots)]
    assert {path.name for path in Path("dump").iterdir()} == {f"{stem}-{end}" for stem in stems for end in endings}
    train("run_dir=again", "init_from=dump", "data.table_sizes=[5,9]", *FROZEN)
    np.testing.assert_array_equal(saved_weights("again")["rows of C2"], saved_weights("run")["rows of C2"])


def test_stems_are_matched_by_one_rule_and_dynamic_variables_go_to_hash_tables():
    def matched(stems, **hashed):
        shutil.rmtree("dump", ignore_errors=True)
        for stem in stems:
            write_dump("int64", stem, np.zeros(1), np.zeros((1, 4), "<f4"))
        return Dump(Path("dump")).match({name: SimpleNamespace(hash=own or None) for name, own in hashed.items()})

    assert matched(["a", "a_0"], a=False, a_0=False) == {"a": "a", "a_0": "a_0"}
    assert matched(["a_0", "a_0_0"], a=False, a_0=False) == {"a": "a_0", "a_0": "a_0_0"}
    static, dynamic = "sok_static_Variable_0_0", "sok_dynamic_Variable_0_0"
    assert matched([static, dynamic], a=True, b=False) == {"a": dynamic, "b": static}
    with pytest.raises(RecsysError, match="name the files after the model's tables"):
        matched([static, dynamic], a=False, b=False)


def write_dump(form, stem, keys, rows):
    Path("dump").mkdir(exist_ok=True)
    files = {
        "int64": {"-key": header(0, 1) + keys.astype("<i8").tobytes(), "-weight": header(1, 5) + rows.tobytes()},
        "uint64, float16": {
            "-key": header(0, 3) + keys.astype("<u8").tobytes(),
            "-weight": header(1, 4) + rows.astype("<f2").tobytes(),
        },
        "legacy": {"_keys.file": keys.astype("<i8").tobytes(), "_values.file": rows.tobytes()},
        "legacy uint32": {"_keys.file": keys.astype("<u4").tobytes(), "_values.file": rows.tobytes()},
    }[form]
    for ending, content in files.items():
        Path("dump", stem + ending).write_bytes(content)


@pytest.mark.parametrize(
    ("form", "stems"),
    [
        ("int64", ["C1_0", "C2_0"]),
        ("uint64, float16", ["C1", "C2"]),
        ("legacy", ["EmbeddingVariable", "EmbeddingVariable_1"]),
        ("legacy uint32", ["C1", "C2"]),
        ("int64", ["sok_static_Variable_0_0", "sok_static_Variable_1_0"]),
        ("int64", ["sok_dynamic_Variable_9_0", "sok_dynamic_Variable_10_0"]),
    ],
)
def test_a_dump_in_any_order_starts_a_run(form, stems):
    tables = [RANDOM.integers(1, 64, (size, 4)).astype("<f4") / 64 for size in (5, 9)]
    for stem, rows in zip(stems, tables, strict=True):
        keys = RANDOM.permutation(len(rows))
        write_dump(form, stem, keys, rows[keys])
    train("run_dir=run", "init_from=dump", "data.table_sizes=[5,9]", *FROZEN)
    for name, rows in zip(("C1", "C2"), tables, strict=True):
        np.testing.assert_array_equal(saved_weights("run")[f"rows of {name}"], rows)


@pytest.mark.parametrize(
    ("form", "stem", "keys", "width", "message"),
    [
        ("int64", "C1", [0, 1], 8, "not rows of width 4"),
        ("legacy", "C1", [1, 2, 3], 8, "rows of width 8, not 4"),
        ("legacy", "C1", [0, 5], 4, "has the key 5, but the table C1 takes 0 to 4"),
        ("legacy", "C1", [], 4, "is empty or cut off"),
        ("int64", "users", [0], 4, "name the files after the model's tables"),
    ],
)
def test_a_dump_that_does_not_fit_is_refused(form, stem, keys, width, message):
    write_dump(form, stem, np.array(keys), np.ones((len(keys), width), "<f4"))
    with pytest.raises(RecsysError, match=message):
        train("init_from=dump", *FROZEN)
