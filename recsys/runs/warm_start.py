"""`init_from`: a new run's first weights, from another run or from a SOK dump. Optimizers start afresh."""

from collections.abc import Callable

from recsys.data.encoding import Encoding
from recsys.embedding.backend import TableRows
from recsys.errors import RecsysError
from recsys.runs.checkpoints import Checkpoints
from recsys.runs.folder import RunFolder
from recsys.runs.sok_dump import Dump
from recsys.runs.state import ModelState


def warm_start(
    source: str, state: ModelState, encoding: Encoding, checkpoints: Checkpoints, say: Callable[[str], None]
) -> tuple[str, dict[str, str]]:
    """Returns what it started from, in words and for the provenance."""
    run, number = RunFolder.with_step(source)
    if run.has_run:
        checkpoint = checkpoints.load_weights(run, number)
        return f"the weights and the encoding of {checkpoint.folder}", {"init_from_digest": checkpoint.digest()}
    dump, specs = Dump(run.path), state.plan.layout.tables
    stems = dump.match(specs)
    for name, stem in stems.items():
        for keys, weights in dump.read(stem, specs[name].width):
            last = 2**63 - 1 if specs[name].hash else (specs[name].rows or 0) - 1
            if (outside := keys[(keys < 0) | (keys > last)]).size:
                raise RecsysError(f"init_from: {stem} has the key {outside[0]}, but the table {name} takes 0 to {last}")
            state.tables.write(name, TableRows(keys, weights))
    if "vocabulary" in encoding.id_kinds:
        say("warning: a dump has no vocabulary, so its rows fit their ids only if this data has the very same one")
    if absent := [name for name in specs if name not in stems]:
        say(f"warning: {run.path} has nothing for the tables {', '.join(absent)}, which start at random")
    return f"{len(stems)} tables of the SOK dump {run.path}; the dense layers start at random", {}
