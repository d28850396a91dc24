"""SciPy's L-BFGS-B turned inside out, so that the training loop and not SciPy decides what happens between steps."""

import enum
import queue
import threading
from typing import Any

from scipy.optimize import minimize

from recsys.training.lbfgs.coefficients import Vector

_UNLIMITED = 2**31 - 1


class Request(enum.IntEnum):
    EVALUATE = 0  # answer with `tell`
    ITERATED = 1
    CONVERGED = 2
    NO_PROGRESS = 3


class _Closed(Exception):
    pass


class Solver:
    """SciPy runs in a thread, which waits whenever it has asked for something."""

    def __init__(self, start: Vector, history: int, tolerance: float) -> None:
        self._requests: queue.SimpleQueue[tuple[Request, Vector] | Exception] = queue.SimpleQueue()
        self._answers: queue.SimpleQueue[Any] = queue.SimpleQueue()
        threading.Thread(target=self._solve, args=(start, history, tolerance), name="lbfgs", daemon=True).start()

    def ask(self) -> tuple[Request, Vector]:
        if isinstance(request := self._requests.get(), Exception):
            raise request
        return request

    def tell(self, value: float, gradient: Vector) -> None:
        self._answers.put((value, gradient))

    def close(self) -> None:
        self._answers.put(None)

    def _solve(self, start: Vector, history: int, tolerance: float) -> None:
        def evaluate(point: Vector) -> Any:
            self._requests.put((Request.EVALUATE, point))
            if (answer := self._answers.get()) is None:
                raise _Closed
            return answer

        def iterated(point: Vector) -> None:
            self._requests.put((Request.ITERATED, point))

        options = {"maxcor": history, "gtol": tolerance, "ftol": 0, "maxiter": _UNLIMITED, "maxfun": _UNLIMITED}
        try:
            result = minimize(evaluate, start, jac=True, method="L-BFGS-B", callback=iterated, options=options)
            self._requests.put(
                (Request.CONVERGED if abs(result.jac).max() <= tolerance else Request.NO_PROGRESS, result.x)
            )
        except Exception as error:
            self._requests.put(error)
