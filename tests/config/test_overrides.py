import shlex
from pathlib import Path

import pytest

from recsys import RecsysError
from recsys.composition import compose


@pytest.mark.parametrize("name", ["ad slot", "标签", "größe", "a.b", "a=b", "price (€)", "${x}", "it's", "plain"])
def test_a_column_of_any_name_takes_its_keys(name):
    key = f"+data.features.{name}"
    for overrides in ([f"{key}.separator='^'", f"{key}.keep_first=3"], [f"{key}={{separator:'^',keep_first:3}}"]):
        features = compose(["data=table", "data.path=t", "data.label=y", *overrides]).data.features
        assert {own: one.model_dump(exclude_none=True) for own, one in features.items()} == {
            name: {"separator": "^", "keep_first": 3}
        }


def test_such_a_key_changes_or_removes_what_a_config_file_gave():
    entry = "++data.features={ad slot:{min_count:2,keep_first:3,separator:x}}"
    changes = ["data.features.ad slot.min_count=5", "~data.features.ad slot.keep_first"]
    features = compose(["data=table", "data.path=t", "data.label=y", entry, *changes]).data.features
    assert features["ad slot"].model_dump(exclude_none=True) == {"min_count": 5, "separator": "x"}


@pytest.mark.parametrize(
    ("override", "key", "wanted"),
    [
        ("data.label=点击", "label", "点击"),
        ("data.label=it's (1)", "label", "it's (1)"),
        ("data.dense=[价格, 'a b',c]", "dense", ("价格", "a b", "c")),
    ],
)
def test_a_value_that_hydra_cannot_read_is_shown_in_a_form_that_it_can(override, key, wanted):
    common = ["data=table", "data.path=t", "data.label=y"]
    with pytest.raises(RecsysError, match="cannot read") as caught:
        compose([*common, override])
    assert getattr(compose([*common, *shlex.split(str(caught.value).partition("as in ")[2])]).data, key) == wanted


def test_a_sweep_names_such_a_key_as_it_was_typed(recsys):
    Path("t.csv").write_text("click,标签\n" + "0,a\n1,b\n" * 20)
    keys = "data=table data.path=t.csv data.label=click model=logistic tracking.mlflow=false run_dir=sweep"
    done = recsys("-m", *keys.split(), "+data.features.标签.min_count=1,99")
    assert (done.returncode, "data.features.标签.min_count=1" in done.stdout.split("Best by")[1]) == (0, True), done
    assert len({path.stat().st_size for path in Path("sweep").glob("*/encoding/vocabulary-0.npy")}) == 2


@pytest.mark.parametrize("delimiter", ["''", "'\"'", "123456789x"])
def test_a_delimiter_that_cannot_be_is_refused_in_words(delimiter):
    with pytest.raises(RecsysError, match=r"^data\.delimiter must be 1 to 8 characters, and no quote or line break"):
        compose(["data=table", f"data.delimiter={delimiter}"])
