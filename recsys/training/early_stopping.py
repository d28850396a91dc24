"""Follows the validation metric: which evaluation is the best, and whether to go on."""

import math

from recsys.config.run import TrainerSettings
from recsys.evaluation.metrics import Metrics


class EarlyStopping:
    """Any improvement makes a new best. Only one of more than `min_delta` over the last gain is a gain."""

    def __init__(self, settings: TrainerSettings) -> None:
        self._settings = settings
        self._best = self._last_gain = -math.inf
        self._waited = 0
        self.is_best = self.gained = False
        self.reason: str | None = None

    def observe(self, metrics: Metrics) -> None:
        settings, auc = self._settings, metrics.auc or 0.0
        value = auc if settings.monitor == "auc" else -metrics.logloss
        self.is_best, self.gained = value > self._best, value > self._last_gain + settings.min_delta
        self._best = max(self._best, value)
        self._last_gain, self._waited = (value, 0) if self.gained else (self._last_gain, self._waited + 1)
        if settings.target_auc is not None and auc >= settings.target_auc:
            self.reason = "target_auc"
        elif self._waited == settings.patience_evals:
            self.reason = "patience"
