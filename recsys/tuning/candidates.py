"""What is raced: a few families of models, each sized to the data and with one dial for its regularisation."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from recsys.config.identity import changes
from recsys.config.model import usual_values
from recsys.config.parse import parse_settings
from recsys.config.run import Settings
from recsys.tuning.shape import Shape, power_of_two

LINEAR, FM, DEEP, PLAIN, GIVEN = "logistic", "fm", "mlp with batch norm", "mlp", "as given"
EXPERTS, HISTORIES = "mmoe", "din"
_RATE, _LAST_RATE = 0.003, 0.00006
_LINEAR_RATE = 0.03  # a number's one weight has far to go
_DAILY_SHARE = 1 / 6  # of the peak rates, for the days that continue the winner
_STEPS_AN_EPOCH, _ROW_VISITS = 200, 6_000_000
_FIRST_PENALTIES = {LINEAR: 8, DEEP: 2048}
_LONGEST_HISTORY = 200
# What the candidates set. Any other key holds for all of them.
_CHOSEN = (
    *("model", "optimizer", "embedding_optimizer", "schedule", "embedding_schedule"),
    *(f"embedding.{key}" for key in ("initializer", "initial_scale", "l2", "frozen")),
    *(f"trainer.{key}" for key in ("global_batch_size", "epochs", "max_steps", "eval_every_steps", "min_delta")),
    *(f"trainer.{key}" for key in ("patience_evals", "target_auc", "keep_best", "clip_norm")),
)


class Family(NamedTuple):
    model: str
    keys: dict[str, Any]
    table_rate: float = _RATE


@dataclass(frozen=True)
class Candidate:
    """`penalty` is `embedding.l2` times the training rows, so that it means the same on a sample and on all rows.

    Where tables are too large for that penalty, `epochs` is the dial in its place.
    """

    family: str
    encoding: str = ""
    penalty: float = 0.0
    epochs: int | None = None
    others: tuple[tuple["Candidate", float], ...] = ()  # the further members of an ensemble, with their weights

    @property
    def title(self) -> str:
        return " + ".join([self.family, *(one.family for one, _ in self.others)])


class Candidates:
    """Turns candidates into settings, on top of those that the user has `given`. `usual` are the defaults."""

    def __init__(self, given: Settings, usual: Settings, shape: Shape) -> None:
        self._given, self.usual, self.shape = given, usual, shape
        found = (one.key for one in changes(usual, given))
        self.given_keys = [key for key in found if key in _CHOSEN or key.partition(".")[0] in _CHOSEN]
        self.families = _families(shape, len(given.tasks))
        # True Adam visits every row in every step, which must not outweigh the rest of the step.
        self.penalizes = not given.embedding.hash_tables and shape.table_rows <= max(2e5, 150 * _batch_size(shape.rows))

    def first(self, family: str, encoding: str) -> Candidate:
        if self.penalizes:
            return Candidate(family, encoding, _FIRST_PENALTIES[family])
        return Candidate(family, encoding, epochs=1)

    def settings(self, candidate: Candidate, rows: int) -> Settings:
        """Returns those of a run on so many training rows."""
        values, usual = self._given.as_dict(), self.usual.as_dict()
        values["trainer"]["max_seconds"] = None
        if rows < self.shape.rows:
            kept = self.shape.rows / self.shape.all_rows  # by data.negative_rate, which acts on the sample
            values["data"]["sample_rows"] = round(rows / kept)
        if candidate.family == GIVEN:
            return parse_settings(values)
        for group, _, key in (one.partition(".") for one in _CHOSEN):
            values[group] = values[group] | {key: usual[group][key]} if key else {}
        family, epochs = self.families[candidate.family], _epochs(rows)
        values["data"] |= self.shape.encodings[candidate.encoding]
        values["model"] = usual_values(family.model) | family.keys
        values["model"]["start_at_base_rate"] = not values["data"].get("offset")
        values["model"]["ensemble_with"] = dict(self._member(candidate, *other) for other in candidate.others)
        values["embedding"] |= {
            "initializer": "normal",
            "initial_scale": 0.01,
            "l2": _rounded(candidate.penalty / rows),
        }
        has_numbers = self.shape.schema.dense_features or candidate.encoding not in ("", "buckets")
        rate = _LINEAR_RATE if candidate.family == LINEAR and has_numbers else _RATE
        values["optimizer"] = {"kind": "adam", "lr": rate}
        values["embedding_optimizer"] = {"kind": "adam" if self.penalizes else "lazy_adam", "lr": family.table_rate}
        values["schedule"] = {"kind": "cosine", "warmup_steps": 0, "min_lr": _LAST_RATE}
        values["trainer"] |= {"global_batch_size": _batch_size(rows), "epochs": min(candidate.epochs or epochs, epochs)}
        values["trainer"]["keep_best"] = False  # the rate decays, and the best of noisy validations would flatter
        return parse_settings(values)

    def _member(self, first: Candidate, member: Candidate, weight: float) -> tuple[str, dict[str, Any]]:
        """Its scales give it the rate and the penalty that it raced with."""
        family = self.families[member.family]
        scale = family.table_rate / self.families[first.family].table_rate
        keys = {"model": family.model, "weight": _rounded(weight), "vector_scale": _rounded(scale)}
        keys |= {"l2_scale": _rounded(scale**2 * member.penalty / first.penalty)} if self.penalizes else {}
        return member.family.replace(" ", "_"), keys | family.keys


def next_day_of(winner: Settings) -> list[str]:
    """Returns how a later day goes on: its length and schedule were for one fit from scratch, and do not suit that."""
    rates = {"optimizer": winner.optimizer.lr}
    if winner.embedding_optimizer.lr != winner.optimizer.lr:  # or else it follows
        rates["embedding_optimizer"] = winner.embedding_optimizer.lr
    lower = (f"{key}.lr={_rounded(rate * _DAILY_SHARE)}" for key, rate in rates.items())
    return ["trainer.epochs=1", "trainer.max_steps=null", "trainer.keep_best=true", "schedule=constant", *lower]


def _families(shape: Shape, tasks: int) -> dict[str, Family]:
    features, is_large = len(shape.schema.features), shape.rows >= 50_000
    width = 16 if features <= 32 else 8 if features <= 256 else 4
    small = {"embedding_dim": min(width, 8), "pooling": "mean"}
    deep = {"embedding_dim": width, "top_hidden": [256, 128] if is_large else [128, 64], "pooling": "mean"}
    families = {
        LINEAR: Family("logistic", {"pooling": "mean"}, 0.01),
        DEEP: Family("mlp", deep | {"batch_norm": True, "dropout": 0.2}),
        PLAIN: Family("mlp", small | {"top_hidden": [128, 64], "dropout": 0.2}),
        FM: Family("fm", small, 0.01),
    }
    if tasks > 1:
        experts = {"experts": 4, "expert_hidden": [64], "top_hidden": [32], "dropout": 0.1}
        families[EXPERTS] = Family("mmoe", small | experts)
    if 0 < max((one.length for one in shape.schema.features if one.history), default=0) <= _LONGEST_HISTORY:
        families[HISTORIES] = Family("din", small | {"top_hidden": [64, 32], "dropout": 0.1})
    return families


def _batch_size(rows: int) -> int:
    return power_of_two(rows / _STEPS_AN_EPOCH, 64, 4096)


def _epochs(rows: int) -> int:
    """A small table needs more to make a few hundred steps, and a large one has enough in one."""
    return max(1, min(round(_ROW_VISITS / rows), max(8, min(32, 500 * _batch_size(rows) // rows))))


def _rounded(value: float) -> float:
    return float(f"{value:.3g}")
