"""The `evaluate` command."""

import json

from recsys.config.commands import Evaluate
from recsys.diagnosis.evaluating import evaluated
from recsys.evaluation.metrics import Metrics
from recsys.serving.scoring import Predictor
from recsys.serving.trained import Trained
from recsys.tracking.terminal import Terminal


def evaluate(settings: Evaluate) -> Metrics:
    """Prints the metrics as JSON, and nothing else on stdout."""
    say = Terminal(stderr=True).say
    metrics = evaluated(Predictor(Trained.open(settings, say), settings.batch_size), settings.input, settings, say)
    print(json.dumps(metrics, indent=2))
    return metrics
