"""Writes a SavedModel, and checks it with TensorFlow alone against `predict`."""

import gc
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recsys.data.reading import typed
from recsys.errors import RecsysError
from recsys.serving.other_forms import other_forms
from recsys.serving.probes import Probes, make_probes
from recsys.serving.scoring import Predictor
from recsys.serving.signature import InputSpec, input_specs
from recsys.serving.trained import Trained

TOLERANCE = 1e-5
_RANKED_ROWS = 32  # of the first rows, and of the last, among which are the made-up ones
INPUTS = "assets.extra/inputs.json"


def export_saved_model(trained: Trained, folder: Path, check_input: str | None, say: Callable[[str], None]) -> None:
    with tempfile.TemporaryDirectory(prefix="recsys-") as scratch:
        probes = make_probes(trained, check_input, Path(scratch), say)
        logits = [own for _, own in Predictor(trained, 1024).scored(probes.encoded)]
        expected = trained.task.scores(np.concatenate(logits))
    from recsys.serving.saved_model import write_saved_model

    gc.collect()  # graphs hold their tables in cycles, and each stage needs all of the memory
    write_saved_model(trained, folder)
    gc.collect()
    specs = input_specs(trained.encoding)
    if trained.encoding.columns and trained.encoding.columns.reads_as_format_1 and not probes.is_typed:
        specs = [spec._replace(as_printed=True) for spec in specs]  # its keys are of the text as it stood in the files
    (folder / INPUTS).parent.mkdir()
    (folder / INPUTS).write_text(json.dumps([spec._asdict() for spec in specs], indent=1))
    shutil.copyfile(typed.__file__, (folder / INPUTS).with_name("typed.py"))
    gap = _check(trained, folder, probes, expected, specs, say)
    say(f"Checked with TensorFlow alone, on {len(expected):,} {probes.origin}: within {gap:.1e} of `predict`")
    for dtype in dict.fromkeys(spec.dtype for spec in specs):
        say(f"Inputs of {dtype}: {', '.join(_describe(spec) for spec in specs if spec.dtype == dtype)}")


def _check(
    trained: Trained,
    folder: Path,
    probes: Probes,
    expected: NDArray[np.float64],
    specs: list[InputSpec],
    say: Callable[[str], None],
) -> float:
    """Returns the largest difference from `predict`."""

    def gap_of(outputs: dict[str, list[float]], rows: slice) -> float:
        """A regression's difference counts as a share of ten times its largest score."""
        gaps, kinds = [], [task.kind for task in trained.settings.tasks.values()] or ["binary"]
        for (name, own), kind in zip(trained.task.named("score", expected).items(), kinds, strict=True):
            unit = 1 if kind == "binary" else 10 * np.abs(own).max() or 1
            gaps.append(np.abs(outputs[name] - own[rows][: len(outputs[name])]).max() / unit)
        return float(np.max(gaps))

    raw = {spec.name: probes.raw[spec.column] for spec in specs}
    try:
        forms = dict(other_forms(probes.stored, specs)) if probes.stored else {}
    except ValueError as error:
        say(f"warning: the export is not checked on a DataFrame, where it would refuse these rows: {error}")
        forms = {}
    forms = {form: inputs for form, inputs in forms.items() if not _starts_with(raw, inputs)}
    last = {name: values[-1:] for name, values in raw.items()}
    calls = [("serving_default", inputs) for inputs in (raw, last, *forms.values())]
    together, alone, *others, ranked, repeated = found = _scores(folder, [*calls, *_requests_to_rank(raw)])
    for failure in (own for own in (*found[:2], *found[-2:]) if isinstance(own, str)):
        raise RecsysError(f"TensorFlow alone cannot run the export, so it is not kept: {failure}")
    if not all(np.allclose(ranked[name], repeated[name], 1e-4, TOLERANCE) for name in ranked):
        raise RecsysError("the export's signatures `rank` and `serving_default` give other scores, so it is not kept")
    if not (gap := np.max([gap_of(together, slice(None)), gap_of(alone, slice(-1, None))])) <= TOLERANCE:
        raise RecsysError(f"the export's scores differ from those of `predict` by up to {gap:.1e}, so it is not kept")
    for (form, inputs), scores in zip(forms.items(), others, strict=True):
        if isinstance(scores, str):  # a refusal misleads nobody
            say(f"warning: the export refuses these rows as {form}: {scores}")
        elif not (own := gap_of(scores, slice(None))) <= TOLERANCE:
            what = f"as {form}, rows score up to {own:.1e} from `predict`{_first_difference(specs, raw, inputs)}"
            if trained.encoding.columns and not trained.encoding.columns.reads_as_format_1:
                raise RecsysError(f"{what}, so the export is not kept")
            say(f"warning: {what}. The run's encoding knows one spelling of times and fractions; a new run knows all")
        else:
            gap = max(gap, own)
    return float(gap)


def _starts_with(raw: dict[str, list[Any]], inputs: dict[str, list[Any]]) -> bool:
    """Whether these inputs are the first of those, and so need no check of their own. As text, NaN equals NaN."""
    return all(json.dumps(values) == json.dumps(raw[name][: len(values)]) for name, values in inputs.items())


def _requests_to_rank(raw: dict[str, list[Any]]) -> list[tuple[str, dict[str, list[Any]]]]:
    """Returns a call in which every other input has one value, and the same with that value in each row."""
    raw = {name: [*values[:_RANKED_ROWS], *values[_RANKED_ROWS:][-_RANKED_ROWS:]] for name, values in raw.items()}
    shared = {name: raw[name][:1] for name in list(raw)[1::2]}
    repeated = {name: values * len(raw[name]) for name, values in shared.items()}
    return [("rank", raw | shared), ("serving_default", raw | repeated)]


def _scores(folder: Path, batches: list[tuple[str, dict[str, list[Any]]]]) -> list[Any]:
    """Returns the outputs of each signature for its inputs, or the message with which they are refused."""
    command = [sys.executable, "-P", str(Path(__file__).with_name("standalone.py")), str(folder)]
    given = json.dumps(batches)
    done = subprocess.run([*command, str(os.getpid())], input=given, capture_output=True, text=True, check=False)
    if done.returncode:
        cause = done.stderr.strip()[-600:] or f"exit status {done.returncode}"
        raise RecsysError(f"TensorFlow alone cannot run the export, so it is not kept: {cause}")
    return list(json.loads(done.stdout.splitlines()[-1]))


def _first_difference(specs: list[InputSpec], raw: dict[str, list[Any]], other: dict[str, list[Any]]) -> str:
    """Names the columns whose text differs, with an example of each."""
    found = []
    for spec in (spec for spec in specs if spec.dtype == "string" and not spec.is_list):
        pairs = zip(raw[spec.name], other[spec.name], strict=False)
        found += [f"{spec.column} reads {b!r} for {a!r}" for a, b in pairs if a and a.lower() != b.lower()][:1]
    return f" ({'; '.join(found[:5])})" if found else ""


def _describe(spec: InputSpec) -> str:
    return (
        spec.name
        + f" [rows, {spec.length or 'n'}]" * spec.is_list
        + f" for {spec.column!r}" * (spec.name != spec.column)
    )
