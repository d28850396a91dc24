"""A window of steps, marked for Nsight Systems, timed by phase, and traced by TensorFlow if that is asked for.

In the window a step runs as a second graph, in which ops mark each phase and each phase waits for the one before. So
the times are those of the work and not of its tracing. Outside the window the graph has no marks.
"""

import collections
import contextlib
import gc
import statistics
import time
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import Any, TypeVar

import nvtx
import tensorflow as tf

from recsys.config.run import TrackingSettings
from recsys.tracking.terminal import Terminal

Item = TypeVar("Item")


class Profiler:
    """Only the chief has a `run_dir`. Ranges may begin and end on different threads, as a graph's phases do.

    `parallel_seconds` is a clock that runs while there is work for several threads, where that is known.
    """

    def __init__(
        self,
        settings: TrackingSettings,
        run_dir: Path | None,
        terminal: Terminal,
        parallel_seconds: Callable[[], float] | None = None,
    ) -> None:
        self._parallel_seconds = parallel_seconds
        self._first, self._last = settings.profile_steps or (0, -1)
        self._trace_dir = run_dir / "profile" if run_dir and settings.profile_trace else None
        self._terminal, self._domain = terminal, nvtx.get_domain("recsys")
        self._window: contextlib.ExitStack | None = None
        self._open: dict[str, tuple[Any, float]] = {}
        self._seconds: dict[str, list[float]] = collections.defaultdict(list)

    def of(self, step: int) -> "Profiler | None":
        """Returns itself if the step needs the graph with marks. The step before the window compiles that."""
        return self if self._first - 1 <= step <= self._last else None

    def iterations(self, batches: Iterator[Item], steps: range) -> Generator[tuple[int, Item], None, None]:
        """Yields each step's number and batch. The iteration lasts until the next is asked for."""
        for step in steps:
            if not self._first <= step <= self._last:
                self.close()
                yield step, next(batches)
                continue
            self._begin_window()
            before = self._parallel_seconds() if self._parallel_seconds else 0
            with self.range("iteration"), tf.profiler.experimental.Trace("iteration", step_num=step, _r=1):
                with self.range("input"):
                    batch = next(batches)
                yield step, batch
            if self._parallel_seconds:
                self._seconds["serial"].append(self._seconds["iteration"][-1] - self._parallel_seconds() + before)

    @contextlib.contextmanager
    def range(self, name: str) -> Iterator[None]:
        self.begin(name)
        try:
            yield
        finally:
            self.end(name)

    def begin(self, name: str) -> None:
        if self._window:
            self._open[name] = self._start_range(name), time.perf_counter()

    def end(self, name: str) -> None:
        if name in self._open:
            handle, began = self._open.pop(name)
            self._seconds[name].append(time.perf_counter() - began)
            self._domain.end_range(handle)

    def close(self) -> None:
        """Ends the window, if it is open, and prints its times."""
        if not self._window:
            return
        self._window.close()
        self._window = None
        seconds, self._seconds = self._seconds, collections.defaultdict(list)
        whole = seconds["iteration"]
        sums = {name: seconds.pop(name) for name in ("iteration", "serial") if name in seconds}
        rows = [
            [name, f"{len(times):,}", f"{statistics.median(times) * 1e3:,.2f}", f"{sum(times) / sum(whole):.1%}"]
            for name, times in (seconds | sums).items()
        ]
        self._terminal.table([f"profile of {len(whole):,} steps", "times", "median ms", "of the iterations"], rows)
        if self._trace_dir:
            self._terminal.say(f"TensorFlow's trace is in {self._trace_dir}")

    def _begin_window(self) -> None:
        if self._window:
            return
        gc.collect()  # of what tracing left, which would otherwise pause some phase for a quarter of a second
        self._window = contextlib.ExitStack()
        if self._trace_dir:
            self._window.enter_context(tf.profiler.experimental.Profile(str(self._trace_dir)))
        self._window.callback(self._domain.end_range, self._start_range("capture"))

    def _start_range(self, name: str) -> Any:
        return self._domain.start_range(self._domain.get_event_attributes(message=name))
