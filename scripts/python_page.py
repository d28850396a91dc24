"""Prints docs/python-reference.md."""

import inspect
from collections.abc import Iterator
from typing import Any

import recsys
from recsys import config, embedding, models
from recsys.api.model import LoadedModel
from recsys.api.training import FinishedRun

INTRODUCTION = """# Python reference

`scripts/document-keys` writes this page from the docstrings. It gives the first paragraph of each, and `help()` shows
the rest."""
# Other methods of these classes are internal, whatever their names.
METHODS: dict[type, tuple[str, ...]] = {
    LoadedModel: ("predict", "rank", "evaluate", "explain"),
    models.Model: ("embed", "add_table", "add_lookup", "add_sequence", "add"),
    models.Block: ("build", "random_weight"),
    embedding.EmbeddingTables: ("lookup", "apply_gradients", "read", "write", "hash_counts"),
}
NOT_CALLED = FinishedRun, LoadedModel, recsys.RecsysError, models.Context, models.Schema, models.Feature


def arguments(thing: Any) -> str:
    """Returns the signature without its types. A default that is a class is given by its name."""
    if thing in NOT_CALLED:
        return ""
    if hasattr(thing, "model_fields"):
        return f"({', '.join(f'{name}={field.default!r}' for name, field in thing.model_fields.items())})"
    own = [one for one in inspect.signature(thing).parameters.values() if one.name != "self"]
    text = str(inspect.Signature([one.replace(annotation=one.empty) for one in own]))
    for default in (one.default for one in own if inspect.isclass(one.default)):
        text = text.replace(repr(default), default.__name__)
    return text


def item(thing: Any, indent: str = "") -> str:
    summary = " ".join((inspect.getdoc(thing) or "").partition("\n\n")[0].split())
    methods = [item(getattr(thing, name), "  ") for name in METHODS.get(thing, ())]
    return "\n".join([f"{indent}- `{thing.__name__}{arguments(thing)}`: {summary}", *methods])


def public(module: Any) -> list[Any]:
    return [getattr(module, name) for name in module.__all__]


def names(things: list[Any]) -> str:
    return ", ".join(f"`{thing.__name__}`" for thing in things)


def paragraphs() -> Iterator[str]:
    yield INTRODUCTION
    yield "## recsys"
    functions = [thing for thing in public(recsys) if inspect.isfunction(thing)]
    classes = [thing for thing in public(recsys) if inspect.isclass(thing)]
    yield "\n".join(map(item, [*functions, FinishedRun, LoadedModel, *classes]))
    bases = [models.Model, models.Block, models.Context, models.Schema, models.Feature]
    others = [thing for thing in public(models) if thing not in bases]
    shipped = [thing for thing in others if issubclass(thing, models.Model)]
    yield "## recsys.models"
    yield "\n".join(map(item, bases))
    yield f"The shipped models take their [keys](keys.md#model) as arguments: {names(shipped)}."
    yield "### Blocks"
    yield "\n".join(item(thing) for thing in others if thing not in shipped)
    yield "## recsys.embedding"
    yield "\n".join(map(item, public(embedding)))
    yield "## recsys.config"
    yield f"The optimizers take their [keys](keys.md#optimizer) as arguments, and need `lr`: {names(public(config))}."


def page() -> str:
    return "\n\n".join(paragraphs()) + "\n"


if __name__ == "__main__":
    print(page(), end="")
