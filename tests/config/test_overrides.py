import shlex
from pathlib import Path

import pytest

from recsys import RecsysError
from recsys.composition import compose, search_path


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


@pytest.mark.parametrize(
    ("text", "keys", "reader"),
    [
        ("data: {path: t, label: y}", [], "table"),
        ("defaults: [override /model: fm]\ndata: {label: y}", ["data.path=t"], "table"),
        ("defaults: [override /data: binary]\ndata: {path: t}", [], "binary"),
        ("defaults: [/experiment/dlrm_kaggle, _self_]\ndata: {path: t}", [], "criteo_tsv"),
        ("data: {path: t}", ["data=criteo_tsv"], "criteo_tsv"),
        ("data: {rows: 5}", [], "synthetic"),
    ],
)
def test_a_file_with_keys_for_a_table_needs_no_defaults(text, keys, reader):
    Path("my job.yaml").write_text(text)
    settings = compose(["+experiment=my job.yaml", *keys])
    assert (settings.data.kind, settings.name) == (reader, "my_job")
    Path("mine/experiment").mkdir(parents=True)
    Path("mine/experiment/job.yaml").write_text(f"# @package _global_\n{text}")
    assert compose([*search_path("mine"), "+experiment=job", *keys]) == settings.replace(name="job")


@pytest.mark.parametrize(
    ("text", "name", "message"),
    [
        ("model: dcnv2", "job.yaml", r"job.yaml: to choose dcnv2, write `defaults: \[override /model: dcnv2\]`"),
        ("defaults: [optimizer: sgd]", "job.yaml", r"write `defaults: \[override /optimizer: sgd\]`"),
        ("defaults:", "job.yaml", "`defaults` must be a list"),
        ("- data", "job.yaml", "must hold keys"),
        ("data: {rows: 100, skeww: 3}", "job.yaml", "unknown key data.skeww; did you mean data.skew"),
        ("next_day: {optimizer.lr: 1}", "job.yaml", "next_day is a list of overrides, each KEY=VALUE"),
        ("", "jb.yaml", "there is no file jb.yaml"),
        ("", "job.yaml,job.yaml", "takes one file"),
    ],
)
def test_a_mistake_in_such_a_file_is_named(text, name, message):
    Path("job.yaml").write_text(text)
    with pytest.raises(RecsysError, match=message):
        compose([f"+experiment={name}"])
