"""The source of a user's own model: its module, and those of the user's that it imports. Nothing here runs any."""

import ast
import contextlib
import importlib.util
import sysconfig
from collections.abc import Iterator
from pathlib import Path

from recsys.files import remove, whole_or_absent
from recsys.tracking.run_files import MODEL_SOURCE

_INSTALLED = [Path(sysconfig.get_path(name)).resolve() for name in ("stdlib", "purelib", "platlib")]


def source_files(target: str) -> dict[str, Path]:
    """Returns each file by its path below the folder that it is imported from. A shipped model has none."""
    found: dict[str, Path] = {}
    waiting, package = [target.replace(":", ".")], target.replace(":", ".").partition(".")[0]
    while waiting:
        for name, path in _modules_along(dotted := waiting.pop()):
            is_installed = any(map(path.is_relative_to, _INSTALLED)) or "site-packages" in path.parts
            if name not in found and (dotted.partition(".")[0] == package or not is_installed):
                found[name] = path
                waiting += _imports(path, Path(name).parent.parts)
    return found


def store_source(target: str, run: Path) -> None:
    if files := source_files(target):
        remove(run / MODEL_SOURCE)
        with whole_or_absent(run / MODEL_SOURCE) as partial:
            for name, path in files.items():
                (partial / name).parent.mkdir(parents=True, exist_ok=True)
                (partial / name).write_bytes(path.read_bytes())


def changed_source(target: str, run: Path) -> Iterator[tuple[Path, Path]]:
    """Yields each file that differs from the run's copy of it, with that copy."""
    for name, path in source_files(target).items():
        if (copy := run / MODEL_SOURCE / name).is_file() and copy.read_bytes() != path.read_bytes():
            yield path, copy


def _modules_along(dotted: str) -> Iterator[tuple[str, Path]]:
    """Yields the files that importing a.b.c runs, as far as its parts are modules."""
    top, *parts = dotted.split(".")
    spec = None
    with contextlib.suppress(ImportError, ValueError):
        spec = None if top == "recsys" else importlib.util.find_spec(top)
    places = [*(spec.submodule_search_locations or filter(None, [spec.origin]))] if spec else []
    for root in (Path(place).parent for place in places if Path(place).is_absolute()):
        for length in range(len(parts) + 1):
            stem = "/".join([top, *parts[:length]])
            yield from (
                (one, (root / one).resolve()) for one in (f"{stem}/__init__.py", f"{stem}.py") if (root / one).is_file()
            )


def _imports(path: Path, package: tuple[str, ...]) -> Iterator[str]:
    try:
        nodes = ast.walk(ast.parse(path.read_bytes()))
    except (SyntaxError, ValueError):  # importing it will say so
        return
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) + 1 - node.level] if node.level else ()
            yield from (".".join(filter(None, [*base, node.module, alias.name])) for alias in node.names)
