"""What users type and import. tests/released.txt lists it, one owner a line. Never take a name out."""

import importlib
import inspect

from pydantic import BaseModel

from recsys.api.model import LoadedModel
from recsys.config.commands import COMMAND_KEYS
from recsys.config.data import ExpectedData
from recsys.config.options import CONF, ENTRIES, OPTIONS, defaults
from recsys.config.reference import documented_keys
from recsys.config.run import Settings
from recsys.usage import COMMANDS
from tests.toys import ROOT

METHODS = {
    "Model": ["embed", "add", "add_table", "add_lookup", "add_sequence"],
    "LoadedModel": ["predict", "rank", "evaluate", "explain"],
    "Block": ["build", "random_weight"],
    "EmbeddingTables": ["lookup", "apply_gradients", "read", "write", "hash_counts"],
}


def arguments(function):
    """With their places, where a caller may rely on those."""
    if inspect.isclass(function) and issubclass(function, BaseModel):
        return [name for name in function.model_fields if name != "kind"]
    found = [one for one in inspect.signature(function).parameters.values() if one.name != "self"]
    return [f"{i}:{one.name}" if one.kind == one.POSITIONAL_OR_KEYWORD else one.name for i, one in enumerate(found)]


def interface():
    yield "commands", COMMANDS
    for folder in sorted({path.parent for path in CONF.glob("*/**/*.yaml")} - {CONF / "hydra"}):
        yield f"options of {folder.relative_to(CONF)}", sorted(path.stem for path in folder.glob("*.yaml"))

    sections = {"train": Settings, "expected_data": ExpectedData, **COMMAND_KEYS}
    sections |= {name: section for name, (section, _) in ENTRIES.items()}
    for group, options in OPTIONS.items():
        sections |= {group if name == group else f"{group} {name}": cls for name, cls in options.items()}
    for name, section in sections.items():
        keys = documented_keys(section, defaults(section))
        yield (
            f"keys of {name}",
            [word for key in keys for word in (key.name, *(f"{key.name}={c}" for c in key.choices))],
        )

    for method in METHODS["LoadedModel"]:
        yield f"recsys.load().{method}", arguments(getattr(LoadedModel, method))
    for module in map(importlib.import_module, ["recsys", "recsys.config", "recsys.embedding", "recsys.models"]):
        yield module.__name__, module.__all__
        for name in [name for name in module.__all__ if name != "RecsysError"]:
            yield f"{module.__name__}.{name}", arguments(getattr(module, name))
            for method in METHODS.get(name, []):
                yield f"{module.__name__}.{name}.{method}", arguments(getattr(getattr(module, name), method))


def test_every_released_name_is_kept_and_every_new_one_is_listed():
    lines = (line.partition(": ") for line in (ROOT / "tests/released.txt").read_text().splitlines())
    released = {(owner, name) for owner, _, names in lines for name in names.split()}
    current = {(owner, name) for owner, names in interface() for name in names}
    assert not released - current, f"released names are gone: {sorted(released - current)}"
    assert not current - released, f"add to tests/released.txt, as OWNER: NAME: {sorted(current - released)}"
