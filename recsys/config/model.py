"""Settings of the `model` group. Every key but those of `ModelSettings` is an argument of the model's class.

A shipped model's file in conf/model/ lists all its keys, and so defines its settings.
"""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import AfterValidator, ConfigDict, Field, ValidationError, create_model, model_validator

from recsys.config.section import CONF, Count, Fraction, OneOrMore, Positive, Section, Text, mathematics
from recsys.errors import RecsysError, did_you_mean

MAX_EMBEDDING_DIM = 4096


def _without_logit(widths: tuple[int, ...]) -> tuple[int, ...]:
    if widths[-1:] == (1,):
        raise ValueError(f"model.top_hidden ends in 1, but the logit is implied; write {list(widths[:-1])}")
    return widths


Widths = Annotated[tuple[Count, ...], OneOrMore]
_Features = Annotated[tuple[Text, ...], OneOrMore]
Target = Annotated[Text, mathematics("The model's class.", alias="_target_")]
# Keys with a meaning or a check that models share. One with a default need not be in a stored config.
_KEYS: dict[str, Any] = {
    "embedding_dim": Annotated[Count, Field(le=MAX_EMBEDDING_DIM), mathematics("Width of a feature's embedding.")],
    "top_hidden": Annotated[
        Widths,
        AfterValidator(_without_logit),
        mathematics("Widths of the MLP before the logit, or of each task's tower."),
    ],
    "dropout": (Fraction, mathematics("Dropout rate in the MLP of `top_hidden`.", default=0.0)),
    "batch_norm": (bool, mathematics("Batch norm before each ReLU of that MLP.", default=False)),
    "pooling": (Literal["sum", "mean"], mathematics("How a bag of ids becomes one vector.", default="sum")),
    "bottom_hidden": (Widths, mathematics("Bottom MLP; a last layer of `embedding_dim` is implied.")),
    "interaction": (Literal["dot", "concat"], mathematics("How the embeddings are combined.", default="dot")),
    "attention_activation": (
        Literal["dice", "sigmoid"],
        mathematics("Activation in the attention's MLP.", default="dice"),
    ),
    "cross_layers": (Count, mathematics("How many cross layers.")),
    "cross_rank": (Count | None, mathematics("Rank of the cross layers; null: full.")),
    "structure": (Literal["stacked", "parallel"], mathematics("How the model's parts are arranged.")),
    "attention_relu": (
        Literal["result", "projections"],
        mathematics("What a layer's ReLU follows: as in BARS, or as in its authors' code.", default="result"),
    ),
    "attention_dropout": (Fraction, mathematics("Share of the attention's weights dropped.", default=0.0)),
    "embedding_dropout": (Fraction, mathematics("Share of the vectors' components dropped.", default=0.0)),
    "mask_ratio": (Positive, mathematics("Width of a mask's first layer, in multiples of the mask's.")),
    "first_gate": (_Features, mathematics("Features that the first stream's gate reads, if any.", default=())),
    "second_gate": (_Features, mathematics("Features that the second stream's gate reads.", default=())),
    "cross_experts": (Count | None, mathematics("Experts of `cross_rank` in a layer; null: no mixture.", default=None)),
}
_TYPES: dict[type, Any] = {bool: bool, int: Count, float: float, str: Text, list: Widths}
# Layers with weights, besides those of `top_hidden` and `bottom_hidden`. It lets a pipeline refuse before it starts.
_OTHER_LAYERS = {1: ("logistic", "mlp", "dense_demo"), 2: ("fm", "dlrm", "dcn", "dcnv2"), 3: ("deepfm", "dlrm_dcnv2")}


class Member(Section):
    """A model in an ensemble. It also takes that model's own keys."""

    model_config = ConfigDict(extra="allow")

    model: Annotated[Text, mathematics("An option of `model`, other than `din` and `bst`.")]
    weight: Annotated[Positive, mathematics("Its weight in the mean logit; the first model's is 1.")] = 1.0
    vector_scale: Annotated[Positive, mathematics("Multiplies its vectors, and so their rate and initial values.")] = (
        1.0
    )
    l2_scale: Annotated[Positive, mathematics("Its tables' penalty, in multiples of `embedding.l2`.")] = 1.0

    def settings(self) -> "ModelSettings":
        return MODELS[self.model].model_validate(usual_values(self.model) | (self.model_extra or {}))


def _members_fit(members: dict[str, Member]) -> dict[str, Member]:
    for name, member in members.items():
        key, options = f"model.ensemble_with.{name}", MODELS.keys() - {"din", "bst"}
        if not re.fullmatch(r"[A-Za-z][\w-]{0,63}", name, re.ASCII):
            raise ValueError(f"{key}: a name is a letter, and then up to 63 ASCII letters, digits, _ and -")
        if member.model not in options:
            hint = "; it can only be the first model" if member.model in MODELS else did_you_mean(member.model, options)
            raise ValueError(f"{key}.model cannot be {member.model}{hint}")
        known = usual_values(member.model).keys() - {"_target_"}
        for unknown in sorted((member.model_extra or {}).keys() - known):
            raise ValueError(f"unknown key {key}.{unknown}" + did_you_mean(unknown, {*known, *Member.model_fields}))
        try:
            member.settings()
        except ValidationError as error:
            first = error.errors()[0]
            raise ValueError(f"{'.'.join([key, *map(str, first['loc'][:1])])}: {first['msg']}") from None
    return members


class ModelSettings(Section):
    target: Target
    ensemble_with: Annotated[
        dict[Text, Member],
        AfterValidator(_members_fit),
        mathematics("Further models, under names of your choice."),
    ] = Field({})
    start_at_base_rate: Annotated[bool, mathematics("Add the training labels' log odds to the logit.")] = False

    def arguments(self) -> dict[str, Any]:
        return self.model_dump(exclude=set(ModelSettings.model_fields))

    def reads_whole_batch(self) -> str | None:
        """Names what takes statistics over the batch of all workers, if anything does."""
        if getattr(self, "batch_norm", False):
            return "model.batch_norm"
        for name in (name for name, member in self.ensemble_with.items() if member.settings().reads_whole_batch()):
            return f"model.ensemble_with.{name}.batch_norm"
        return "model=din" if option_of(self.target) == "din" else None

    def most_layers(self) -> int | None:
        """Returns how many a pipeline could cut it into, whatever the data; None if only the built model tells."""
        others = next((count for count, names in _OTHER_LAYERS.items() if option_of(self.target) in names), None)
        return others and others + sum(len(getattr(self, key, ())) for key in ("top_hidden", "bottom_hidden"))


class UserModel(ModelSettings):
    """A class of the user's, whose arguments are checked against its signature once it is imported."""

    model_config = ConfigDict(extra="allow")


class _ShippedModel(ModelSettings):
    @model_validator(mode="after")
    def _experts_have_a_rank(self) -> Self:
        if getattr(self, "cross_experts", None) and not getattr(self, "cross_rank", None):
            raise ValueError("model.cross_experts needs model.cross_rank, the rank of each expert")
        return self

    @model_validator(mode="after")
    def _heads_are_even(self) -> Self:
        if (width := getattr(self, "attention_dim", 0)) % (heads := getattr(self, "heads", 1)):
            raise ValueError(f"model.attention_dim ({width}) must be a multiple of model.heads ({heads})")
        return self


def shipped_models(folder: Path) -> dict[str, type[ModelSettings]]:
    """Returns the settings of each file that starts from the keys of its own name. The other files are variants."""
    texts = {path: path.read_text("utf-8") for path in sorted(folder.glob("*.yaml"))}
    return {path.stem: _settings_of(path, text) for path, text in texts.items() if f"/keys_{path.stem}@" in text}


def usual_values(option: str) -> dict[str, Any]:
    """Returns the keys that `model=OPTION` gives."""
    path = CONF / "model" / f"{option}.yaml"
    return _values_of(path, path.read_text("utf-8"))


def _values_of(path: Path, text: str) -> dict[str, Any]:
    try:
        values = yaml.safe_load(text)
    except yaml.YAMLError as error:
        raise RecsysError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    del values["defaults"]
    # Such text is a number to Hydra, but not to PyYAML.
    return {key: float(own) if re.fullmatch(r"-?[\d.]+e-?\d+", str(own)) else own for key, own in values.items()}


def _settings_of(path: Path, text: str) -> type[ModelSettings]:
    values = _values_of(path, text)
    meanings = dict(re.findall(r"^(\w+):.* # (.+)$", text, re.MULTILINE))
    fields: dict[str, Any] = {"target": (Target, values.pop("_target_", ...))}
    for key, value in values.items():
        if key not in _KEYS and not (key in meanings and type(value) in _TYPES):
            raise RecsysError(f"{path}: the new key {key} needs a number, bool, text or list, and a comment beside it")
        default = tuple(value) if isinstance(value, list) else value
        fields[key] = _KEYS.get(key) or (_TYPES[type(value)], mathematics(meanings[key], default=default))
    return create_model(path.stem, __base__=_ShippedModel, **fields)


MODELS = shipped_models(CONF / "model")


def option_of(target: object) -> str | None:
    """Returns the name of the shipped model that has this class."""
    return next((name for name, cls in MODELS.items() if cls.model_fields["target"].default == target), None)
