"""The labels of `tasks` in a generated log.

Each column that a task names has a rule of its own, over the same terms as the click's with other signs. Its logit is
that rule mixed with the click's, by `data.task_correlation`. The column `click` is the log's usual label.
"""

import math
import statistics
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from recsys.config.data import Synthetic
from recsys.config.tasks import TaskSettings, given_chain
from recsys.randomness import generator

BIAS = -1.5
_SLOPE, _NOISE = 0.4, 0.3  # of a number's logarithm


def draw_labels(
    tasks: Mapping[str, TaskSettings],
    settings: Synthetic,
    terms: NDArray[np.float64],
    clicked: NDArray[np.bool_],
    place: tuple[str, int],
) -> tuple[NDArray[np.float32], NDArray[np.float64]]:
    """Returns the labels, and the true logits or means, [rows, tasks]. A row's `terms` add up to the click's rule."""
    from scipy.special import expit, logit, ndtr

    drawn, truth = {}, {}
    for name, task in tasks.items():
        random, rule = generator(settings.seed, "label", task.label, *place), terms.sum(axis=1)
        if task.label != "click":
            signs = generator(settings.seed, "rule", task.label).permutation(np.resize([-1, 1], terms.shape[1]))
            rule = settings.task_correlation * rule + math.sqrt(1 - settings.task_correlation**2) * (terms @ signs)
        if task.kind == "binary" and task.at_least is None:
            drawn[name] = clicked if task.label == "click" else random.logistic(size=len(rule)) < BIAS + rule
            truth[name] = expit(BIAS + rule)
            continue
        # A number is log-normal, around the thresholds that it is held to.
        thresholds = [one.at_least for one in tasks.values() if one.label == task.label and (one.at_least or 0) > 0]
        centre = math.log(statistics.geometric_mean(filter(None, thresholds or [30]))) + _SLOPE * rule.clip(-6, 6)
        number = np.exp(centre + _NOISE * random.normal(size=len(rule)))
        if task.at_least is None:
            drawn[name], truth[name] = number, np.exp(centre + _NOISE**2 / 2)
        else:
            drawn[name] = number >= task.at_least
            truth[name] = ndtr((centre - math.log(max(task.at_least, 1e-300))) / _NOISE)
    labels, best = [], []
    for name, task in tasks.items():
        chain = given_chain(tasks, name)
        labels.append(np.prod([drawn[one] for one in chain], axis=0))
        mean = np.prod([truth[one] for one in chain], axis=0)
        best.append(mean if task.kind == "regression" else logit(mean.clip(1e-300, 1 - 1e-16)))
    return np.stack(labels, axis=1).astype(np.float32), np.stack(best, axis=1)
