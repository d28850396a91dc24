"""A run's folder as a report sees it: a run that counts, or one that is left out for a reason."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Literal, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from recsys.config.run import Settings
from recsys.errors import RecsysError
from recsys.reports.text import shortened
from recsys.runs.folder import RunFolder
from recsys.tracking import run_files

Split = Literal["valid", "test"]
_Share = Annotated[float, Field(ge=0, le=1 + 1e-6)]  # a sum may round up
_Amount = Annotated[float, Field(ge=0, le=1e100)]  # its square is still finite
_LONGEST_ERROR = 400
MODEL_MARK = "-model-"


class _Stored(BaseModel):
    """The fields of a run's file that reports use. Other versions may write more."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class Bin(_Stored):
    mean_prediction: float
    mean_label: float


class TaskScores(_Stored):
    rows: int
    auc: _Share | None = None
    gauc: _Share | None = None
    pr_auc: _Share | None = None
    thresholded_auc: _Share | None = None
    accuracy: _Share | None = None
    logloss: _Amount | None = None
    normalized_entropy: _Amount | None = None
    rmse: _Amount | None = None
    mae: _Amount | None = None
    mean_prediction: float | None = None
    mean_label: float | None = None
    calibration: tuple[Bin, ...] = ()
    gate: dict[str, _Share] = {}


class Scores(TaskScores):
    tasks: dict[str, TaskScores] = {}
    trained: dict[str, _Amount | None] = {}

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if self.logloss is None and not self.tasks:
            raise ValueError
        return self

    def of(self, metric: str) -> TaskScores | None:
        """Returns the scores that hold the metric at this path."""
        if metric.startswith("trained."):  # where every task has a weight, those are the means over all
            return self.model_copy(update=self.trained)
        return self.tasks.get(metric.split(".")[1]) if "." in metric else self


class Before(Scores):
    unseen: dict[str, _Share] = {}


class LineageEntry(_Stored):
    run_dir: str
    day: str | None = None
    fingerprint: str | None = None
    weights_digest: str | None = None
    before: Before | None = None


class _Ending(_Stored):
    status: str
    rehearsal: bool | str | None = None  # `auto` in a run that failed before that was settled
    steps: int | None = None
    error: str | None = None
    lineage: tuple[LineageEntry, ...] = ()


class _Validation(_Stored):
    valid: object


class Result(_Stored):
    valid: Scores
    test: Scores | None = None
    seconds: _Amount | None = None
    rows_per_second: _Amount | None = None
    weights_digest: str | None = None
    weights_step: int | None = None
    start_step: int = 0
    lineage: tuple[LineageEntry, ...] = ()


class _Provenance(_Stored):
    data_fingerprint: str
    code_revision: str = "unknown"
    code_digest: str = ""
    model_code_digest: str = ""
    model_imports_digest: str = ""

    @property
    def revision(self) -> str:
        """The commit, with digests of what it does not tell: uncommitted changes, and the user's own model."""
        vague = self.code_revision == "unknown" or self.code_revision.endswith("-dirty")
        marks = {"-": self.code_digest * vague, MODEL_MARK: self.model_code_digest, "+": self.model_imports_digest}
        return self.code_revision + "".join(mark + digest[:6] for mark, digest in marks.items() if digest)


@dataclass(frozen=True)
class Run:
    path: Path
    name: str  # its path below the report's input
    settings: Settings
    fingerprint: str
    revision: str
    result: Result

    @property
    def seed(self) -> int:
        return self.settings.seed

    @property
    def lineage(self) -> tuple[LineageEntry, ...]:
        return self.result.lineage

    def score(self, split: Split, metric: str) -> float | None:
        scores = self.result.valid if split == "valid" else self.result.test
        return getattr(scores and scores.of(metric), metric.rpartition(".")[2], None)


@dataclass(frozen=True)
class LeftOut:
    name: str
    status: str  # that of result.json, or `unfinished`, `rehearsal`, `unvalidated`, `damaged` or `repeated`
    reason: str
    settings: Settings | None = None
    fingerprint: str | None = None
    lineage: tuple[LineageEntry, ...] = ()  # of one that lacks only validation rows


_File = TypeVar("_File", bound=_Stored)


def read_run(path: Path, name: str) -> Run | LeftOut:
    """How a run ended explains more than its other files' faults do, so that comes first."""
    faults: list[str] = []

    def read(file: str, form: type[_File]) -> _File | None:
        try:
            return form.model_validate_json((path / file).read_bytes())
        except OSError as error:
            faults.append(f"{file} cannot be read: {error.strerror}")
        except ValidationError as error:
            first = error.errors()[0]
            field = ".".join(map(str, first["loc"]))
            faults.append(f"{file} has no usable {field}" if field else f"{file} is cut off, or no JSON object")
        return None

    try:
        settings = RunFolder(str(path)).read_settings()
    except (RecsysError, OSError) as error:
        settings = None
        present = (path / run_files.CONFIG).exists()
        faults.append(str(error).replace(f"{path}/", "") if present else f"{run_files.CONFIG} is missing")
    ending, origin = read(run_files.RESULT, _Ending), read(run_files.PROVENANCE, _Provenance)

    def left_out(status: str, reason: str) -> LeftOut:
        reason = shortened(" ".join(reason.split()), _LONGEST_ERROR)
        return LeftOut(name, status, reason, settings, origin.data_fingerprint if origin else None)

    if (settings and settings.rehearsal is True) or (ending and ending.rehearsal is True):
        return left_out("rehearsal", "it ran small, on generated data")
    if ending is None and not (path / run_files.RESULT).exists():
        return left_out("unfinished", f"it has no {run_files.RESULT}, so it is still running or was killed")
    if ending and ending.status != "finished":
        return left_out(ending.status, ending.error or f"it stopped after {ending.steps or 0:,} steps")
    if settings and origin and ending and not getattr(settings.data, "asks_for_validation", True):
        scores = read(run_files.RESULT, _Validation)
        if scores and scores.valid is None:
            return replace(left_out("unvalidated", "it has no validation rows to be ranked by"), lineage=ending.lineage)
    if settings and origin and ending and (result := read(run_files.RESULT, Result)):
        return Run(path, name, settings, origin.data_fingerprint, origin.revision, result)
    return left_out("damaged", faults[0])
