"""`recsys.load`: a run's model, kept in memory between calls."""

import itertools
import os
import sys
import traceback
import warnings
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from recsys.api import PathLike
from recsys.api.library import with_own_errors
from recsys.api.seeds import keeping_seeds
from recsys.api.tables import paths_or_frame
from recsys.config.commands import Evaluate, Explaining, Scoring
from recsys.config.parse import parse_section
from recsys.data.inputs.chunks import InputColumns
from recsys.data.inputs.opening import without_names
from recsys.data.reading.frames import Frame
from recsys.data.requests.encoder import RequestEncoder
from recsys.data.unseen import FEWEST_ROWS, SeenIds, UnseenCount
from recsys.diagnosis.evaluating import evaluated
from recsys.diagnosis.explaining import explained
from recsys.errors import RecsysError
from recsys.evaluation.metrics import Metrics
from recsys.runtime import placement
from recsys.serving.scoring import Predictor, open_scoring
from recsys.serving.trained import Trained

Scores = NDArray[np.float32] | dict[str, NDArray[np.float32]]
CommandKeys = TypeVar("CommandKeys", bound=Scoring)
_LARGEST_REQUEST = 4096  # more rows are read faster as a file's are


class LoadedModel:
    """A run's model in memory, on the CPU. `rows` are paths or a data frame, and `keys` are those of the command of the
    same name. Several threads may call it at once.

    A frame is a pandas or Polars frame, anything with Arrow's stream interface, a dict of columns or a list of dicts.
    It is read as a Parquet file of the same columns would be. A pandas index with a name is a column, intervals and
    periods are their text, and a category dtype does not make numbers categorical. Errors count a frame's rows from 0.

    Keep the run's folder while you use the model: only `rank`, after its first request, does without it. A run on
    binary or generated rows has no named columns, so it takes only binary files and `split`.
    """

    def __init__(self, run_dir: PathLike, step: int | None, batch_size: int) -> None:
        self._keys = _plain({"run_dir": run_dir, "step": step, "batch_size": batch_size})
        settings = parse_section(Scoring, self._keys)
        self.run_dir = Path(settings.run_dir).expanduser().resolve()  # a link may move on to the next day's run
        self._trained = trained = Trained.open(settings.model_copy(update={"run_dir": str(self.run_dir)}), _say)
        self.step, self.tasks = trained.checkpoint.manifest.step, tuple(trained.settings.tasks)
        self._predictor, self._seen = Predictor(trained, settings.batch_size), SeenIds.read(self.run_dir)
        self._has_warned = False
        placement.start_as_a_run_would()
        self._encoder = RequestEncoder(trained.encoding, self.run_dir) if trained.encoding.columns else None
        with keeping_seeds(trained.settings.model):
            self._scorer = self._predictor.scorer(self._encoder.schema if self._encoder else trained.encoding.schema)

    def __repr__(self) -> str:
        return f"LoadedModel({str(self.run_dir)!r}, step={self.step})"

    def predict(self, rows: Any, **keys: Any) -> Scores:
        """Returns a float32 array of scores in the order of the rows, or with `tasks` a dict of them."""
        given = paths_or_frame(rows)
        if isinstance(given, Frame) and given.rows <= _LARGEST_REQUEST and not keys:
            return self._answer(given, None, checks_ids=given.rows >= FEWEST_ROWS and not self._has_warned)
        with with_own_errors():
            opened, unseen = open_scoring(self._trained, given, self._settings(Scoring, keys), InputColumns(), _say)
            logits = np.concatenate([own for _, own in self._predictor.scored(opened)])
        for warning in unseen.warnings():
            _say(warning)
        return self._scores(logits)

    def rank(self, user: Any, candidates: Any) -> Scores:
        """Returns what `predict` would if every candidate had the values of `user`, a dict or a frame of one row.

        The scores are in the order of the candidates, which must be in memory. A column that the model reads must be in
        one of the two arguments, and not in both. Whole numbers, float64, text and lists of them are encoded fastest.
        The model remembers the table rows of up to 131,072 values of each column of ids.

        A run on an event log reads its stored side tables and last events into memory for the first request that needs
        them. A key that a side table lacks draws no warning. Give the time, or each of `data.time_features`; without a
        time, a history has the latest events. A history in `user` must come with all others that hold the same events.
        """
        return self._answer(Frame.of(candidates, "the candidates"), Frame.of_one_row(user, "the user"), False)

    def evaluate(self, rows: Any = None, **keys: Any) -> Metrics:
        """Returns the metrics that the command prints, as a dict.

        `by` adds the metrics of segments, and split="test" takes the run's own rows.
        """
        given = None if rows is None else paths_or_frame(rows)
        with with_own_errors():
            return evaluated(self._predictor, given, self._settings(Evaluate, keys, given), _say)

    def explain(self, rows: Any = None, output: PathLike | None = None, **keys: Any) -> dict[str, Any]:
        """Returns what explain.json holds. With `output`, it also writes that and explain.html to this folder."""
        from recsys.diagnosis import page  # Matplotlib is slow to import

        given, folder = None if rows is None else paths_or_frame(rows), Path(output).expanduser() if output else None
        with with_own_errors():
            if folder:
                page.check_folder(folder)
            found = explained(self._predictor, given, self._settings(Explaining, keys, given), _say)
            if folder:
                page.write_explanation(found, folder)
        return found

    def _settings(self, section: type[CommandKeys], keys: dict[str, Any], given: object = None) -> CommandKeys:
        if fixed := keys.keys() & {*self._keys, "input"}:
            raise RecsysError(f"{min(fixed)} is an argument of recsys.load; the rows are the first argument here")
        return parse_section(section, self._keys | _plain(keys) | ({"input": "rows"} if given else {}))

    def _answer(self, rows: Frame, shared: Frame | None, checks_ids: bool) -> Scores:
        if self._encoder is None:
            raise without_names(self._trained.encoding)
        encoded = self._encoder.encode(rows, shared, lambda text: _say(f"warning: {text}"))
        if checks_ids:
            (unseen := UnseenCount(self._seen)).add(encoded.batch, self._encoder.schema)
            for warning in unseen.warnings():
                self._has_warned = True  # a server would repeat it with each request
                _say(warning)
        return self._scores(self._scorer.logits(*encoded))

    def _scores(self, logits: NDArray[np.float32]) -> Scores:
        scores = self._trained.task.scores(logits).astype(np.float32)
        return dict(zip(self.tasks, scores.T.copy(), strict=True)) if self.tasks else scores


def _say(text: str) -> None:
    """The command's warnings become Python's, at the caller's line. What else it says is left out."""
    if text.startswith("warning: "):
        modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe()))
        ours = itertools.takewhile(lambda module: module.startswith("recsys."), modules)
        warnings.warn(text.removeprefix("warning: "), stacklevel=1 + len(list(ours)))


def _plain(value: Any, key: str = "") -> Any:
    """Returns it in the types that the command line gives."""
    if isinstance(value, dict):
        return {name: _plain(own, f"{key}.{name}".lstrip(".")) for name, own in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(own, key) for own in value]
    if hasattr(value, "__arrow_c_stream__"):
        raise RecsysError(f"{key} takes no table in memory; save it as Parquet, and give its path")
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.item() if isinstance(value, np.generic) else value
