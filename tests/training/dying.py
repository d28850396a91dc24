"""Naming `Model` as the run's model makes the process signal itself, as DIE=PLACE:COUNT:SIGNAL[:RANK] says."""

import os
import signal

from recsys.models import DCN as Model  # noqa: F401
from recsys.runs import checkpoints, saving
from recsys.runs.checkpoint import Manifest
from recsys.training.gradient_stepper import GradientStepper

_PLACES = {
    "step": (GradientStepper, "_start"),
    "scoring": (GradientStepper, "score"),
    "piece": (saving, "_save_piece"),
    "manifest": (Manifest, "write"),
    "pruning": (checkpoints, "remove"),
}

if os.environ.get("DIE"):
    _place, _count, _signal, *_rank = os.environ["DIE"].split(":")
    _original, _calls = getattr(*_PLACES[_place]), []

    def _counted(*arguments):
        if not _rank or getattr(arguments[0], "state", arguments[0]).peers.rank == int(_rank[0]):
            _calls.append(None)
            if len(_calls) == int(_count):
                os.kill(os.getpid(), signal.Signals[_signal])
        return _original(*arguments)

    setattr(*_PLACES[_place], _counted)
