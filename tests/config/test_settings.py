import re
import subprocess
import sys

import pytest

from recsys import RecsysError
from recsys.composition import compose
from recsys.config.options import CONF, OPTIONS
from recsys.config.parse import parse_settings

SHIPPED = sorted(
    f"{path.parent.name}={path.stem}"
    for path in CONF.glob("*/*.yaml")
    if path.parent.name not in ("experiment", "protocol", "hydra")
)


@pytest.mark.parametrize("option", SHIPPED)
def test_every_option_composes_and_survives_being_stored(option):
    needs = {
        "data=binary": ["data.path=x"],
        "data=criteo_tsv": ["data.path=x"],
        "data=table": ["data.path=x", "data.label=y"],
        "trainer=lbfgs": ["model=logistic"],
    }
    settings = compose([option, *needs.get(option, [])])
    assert parse_settings(settings.as_dict()) == settings
    group, name = option.split("=")
    assert name in ("follow", "bars") or group == "model" or getattr(settings, group).kind == name


def test_every_key_has_a_role_and_a_description():
    for section in (section for options in OPTIONS.values() for section in options.values()):
        for name, field in section.model_fields.items():
            assert name in ("kind", "hash") or (field.description and field.json_schema_extra["role"]), (section, name)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("trainer.epoch=3", "unknown key trainer.epoch; did you mean trainer.epochs?"),
        ("+trainer.epoch=3", "unknown key trainer.epoch; did you mean trainer.epochs?"),
        ("++model.embeding_dim=3", "unknown key model.embeding_dim; did you mean model.embedding_dim?"),
        ("+embedding.hash.capcity=3", "unknown key embedding.hash.capcity; did you mean embedding.hash.capacity?"),
        ("+embedding_optimizer.betta1=0.5", "unknown key embedding_optimizer.betta1; did you mean embedding_optimizer"),
        ("+sed=1", "unknown key sed; did you mean seed?"),
        ("traner.epochs=1", "unknown key traner; did you mean trainer?"),
        ("model=dlrn", "there is no model named dlrn; did you mean dlrm?"),
        ("+experiment=dlrm_criteo", "there is no experiment named dlrm_criteo; did you mean dlrm_criteo_sample?"),
        ("experiment=dlrm_criteo_sample", "+experiment=dlrm_criteo_sample"),
        ("data=criteo_tsv", "data.path is not set"),
        ("data.path=train.tsv", "it comes with data=criteo_tsv or data=binary"),
        ("+experiment=dlrm_criteo_sample model=dcnv2", "add '~model.bottom_hidden'"),
        ("schedule=cosine embedding_schedule.warmup_steps=5", "it comes with embedding_schedule=warmup_poly or"),
        ("optimizer=lazy_adam", "write embedding_optimizer=lazy_adam"),
        ("optimizer.lr=fast", "optimizer.lr must be a number, got 'fast'"),
        ("optimizer.lr=-1", "optimizer.lr must be greater than 0, got -1"),
        ("optimizer.lr=nan", "optimizer.lr must be a finite number"),
        ("trainer.epochs=1.5", "trainer.epochs must be an integer, got 1.5"),
        ("trainer.epochs=true", "trainer.epochs must be an integer, got True"),
        ("trainer.monitor=f1", "trainer.monitor: there is no metric f1; choose from auc, logloss"),
        ("trainer.target_auc=80", "trainer.target_auc must be less than or equal to 1, got 80"),
        ("model.top_hidden=[8,0]", "model.top_hidden must be greater than or equal to 1, got 0"),
        ("model.top_hidden=[8,1]", "the logit is implied; write [8]"),
        ("model.top_hidden=[8", "cannot read 'model.top_hidden=[8'"),
        ("optimizer.lr=0.1,0.2", "--multirun"),
        ("seed=${nothing}", "seed: Interpolation key 'nothing' not found"),
        ("optimizer.kind=lion", "optimizer.kind must be one of"),
        ("data.ids_per_row=[1,2]", "data.ids_per_row needs one value, or one for each of the 26 features; got 2"),
        ("data.ids_per_row=70000", "data.ids_per_row must be less than or equal to 65536"),
        ("data=criteo_tsv data.path=x data.min_count=5", "need data.encoding=vocabulary"),
        ("data=criteo_tsv data.path=x data.encoding=raw", "needs embedding.hash_tables=true"),
        ("embedding=tf embedding.hash_tables=true", "needs embedding=sok"),
        ("embedding=tf embedding.dtype=bfloat16", "needs embedding=sok"),
        ("embedding.hash.capacity=100", "need embedding.hash_tables=true"),
        ("strategy.workers=2", "strategy=multiworker"),
        ("strategy=horovod +strategy.table_sharding.C1=rows", "table_sharding.C1 must be a rank or one of auto,"),
        ("strategy=mirrored strategy.workers=12", "at most 11 workers"),
        ("strategy=mirrored strategy.port=5000", "unknown key strategy.port"),
        ("+experiment=dlrm_8gpu rehearsal=false", "data.path is not set"),
        (
            "+experiment=dlrm_8gpu +expected_data.row=1",
            "unknown key expected_data.row; did you mean expected_data.rows",
        ),
        ("+experiment=dlrm_8gpu data.valid_path=day_23", "data.path is not set"),
        ("strategy=horovod strategy.table_sharding.C1=0", "write +strategy.table_sharding.C1"),
        ("rehearsal=yes", "rehearsal must be 'auto', True or False"),
        ("embedding.l2=0.1", "needs embedding_optimizer=adam"),
        ("schedule=cosine schedule.min_lr=1", "schedule.min_lr (1.0) is above"),
        ("schedule=warmup_poly schedule.decay_start_step=5", "is inside the 100 of warm-up"),
        ("schedule=plateau trainer.eval_every_steps=0", "cannot act"),
    ],
)
def test_a_mistake_gets_one_line_that_names_it(overrides, message):
    with pytest.raises(RecsysError, match=re.escape(message)) as caught:
        compose(overrides.split())
    assert "\n" not in str(caught.value)


def test_the_tables_follow_the_dense_optimizer_and_schedule_unless_set():
    followed = compose(["optimizer=adam", "optimizer.beta1=0.5", "embedding_optimizer.lr=0.3", "schedule=cosine"])
    assert followed.embedding_optimizer.model_dump() == followed.optimizer.model_dump() | {
        "kind": "lazy_adam",
        "lr": 0.3,
    }
    assert followed.embedding_schedule == followed.schedule
    own = compose(["optimizer.lr=0.7", "embedding_optimizer=sgd", "schedule=cosine", "embedding_schedule=constant"])
    assert (own.embedding_optimizer.kind, own.embedding_optimizer.lr, own.embedding_schedule.kind) == (
        "sgd",
        0.1,
        "constant",
    )


def test_counts_may_be_written_with_an_exponent():
    assert compose(["data.rows=1e6"]).data.rows == 1_000_000


@pytest.mark.parametrize(
    ("module", "absent"),
    [("recsys.config.parse", {"hydra", "numpy"}), ("recsys.commands.train", {"tensorflow", "mlflow", "polars"})],
)
def test_checking_the_input_needs_no_slow_import(module, absent):
    code = f"import sys, {module}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert module in loaded
    assert not absent & set(loaded)
