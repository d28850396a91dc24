"""The `export` command. Its folder appears only once it is whole, and a SavedModel's only once it is checked."""

import gc
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from recsys.config.commands import Export
from recsys.errors import RecsysError
from recsys.files import whole_or_absent
from recsys.runs.sok_dump import write_dump
from recsys.serving.probes import make_probes
from recsys.serving.scoring import probabilities, scored
from recsys.serving.signature import slots_of
from recsys.serving.trained import Trained
from recsys.tracking.terminal import Terminal

TOLERANCE = 1e-5
INPUTS = "assets.extra/inputs.json"


def export(settings: Export) -> None:
    say, output = Terminal().say, Path(settings.output).expanduser().resolve()
    if output.is_file() or (output.exists() and any(output.iterdir())):
        raise RecsysError(f"output: {settings.output} exists and is not an empty folder; name another")
    if settings.format != "saved_model" and (settings.mlflow or settings.check_input):
        raise RecsysError("mlflow and check_input are for format=saved_model")
    trained = Trained.open(settings, say)
    output.parent.mkdir(parents=True, exist_ok=True)
    with whole_or_absent(output) as partial:
        partial.mkdir()
        if settings.format == "saved_model":
            _saved_model(trained, partial, settings.check_input, say)
        else:
            optimizer = trained.settings.embedding_optimizer.kind
            if settings.format == "sok":
                trained.checkpoint.verify(name for name in trained.checkpoint.manifest.files if name.endswith(".state"))
            write_dump(trained.checkpoint, partial, settings.format == "sok_legacy", optimizer, say)
    say(f"Exported the weights of step {trained.checkpoint.manifest.step:,} to {settings.output}")
    if settings.mlflow:
        from recsys.serving.mlflow_model import log_model

        say(f"MLflow: {log_model(trained, output)}")


def _saved_model(trained: Trained, folder: Path, check_input: str | None, say: Callable[[str], None]) -> None:
    with tempfile.TemporaryDirectory(prefix="recsys-") as scratch:
        probes = make_probes(trained, check_input, Path(scratch), say)
        expected = probabilities(np.concatenate([logits for *_, logits in scored(trained, probes.encoded, 1024)]))
    from recsys.serving.saved_model import write_saved_model

    gc.collect()  # graphs hold their tables in cycles, and each stage needs all of the memory
    write_saved_model(trained, folder)
    gc.collect()
    slots = slots_of(trained.encoding)
    (folder / INPUTS).parent.mkdir()
    (folder / INPUTS).write_text(json.dumps([slot._asdict() for slot in slots], indent=1))
    command = [sys.executable, "-P", str(Path(__file__).with_name("standalone.py")), str(folder)]
    raw = json.dumps({slot.name: probes.raw[slot.column] for slot in slots})
    done = subprocess.run(command, input=raw, capture_output=True, text=True, check=False)
    if done.returncode:
        cause = done.stderr.strip()[-600:] or f"exit status {done.returncode}"
        raise RecsysError(f"TensorFlow alone cannot run the export, so it is not kept: {cause}")
    together, alone = json.loads(done.stdout.splitlines()[-1])
    if not (gap := np.abs(np.r_[together - expected, alone - expected[-1:]]).max()) <= TOLERANCE:
        raise RecsysError(f"the export's scores differ from those of `predict` by up to {gap:.1e}, so it is not kept")
    say(f"Checked with TensorFlow alone, on {len(expected):,} {probes.origin}: within {gap:.1e} of `predict`")
    for dtype in dict.fromkeys(slot.dtype for slot in slots):
        names = (slot.name + (" [rows, n]" if slot.is_list else "") for slot in slots if slot.dtype == dtype)
        say(f"Inputs of {dtype}: {', '.join(names)}")
