"""What the user sees."""

import contextlib
import sys
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from rich.console import Console

from recsys.evaluation.metrics import format_metric, scalars
from recsys.runtime.memory import format_bytes
from recsys.runtime.pipes import drop_unread
from recsys.tasks.task import Task
from recsys.tracking.bars import Bar, notebook_bar, terminal_bar

_PLAIN_LINE_SECONDS = 10
STOP_REASONS = {
    "epochs": "trainer.epochs were done",
    "max_steps": "trainer.max_steps was reached",
    "max_seconds": "trainer.max_seconds had passed",
    "patience": "trainer.patience_evals evaluations brought no gain",
    "target_auc": "trainer.target_auc was reached",
    "converged": "the gradient was within trainer.tolerance",
    "no_progress": "float64 could lower the objective no further",
}


class _Console(Console):
    def on_broken_pipe(self) -> None:
        drop_unread()


class Terminal:
    """Shows a progress bar on a terminal or in a notebook. Elsewhere, or when not `live`, a line now and then."""

    advises = True  # whether to suggest a higher limit or `recsys auto`; not within `auto` itself

    def __init__(self, quiet: bool = False, live: bool = True, stderr: bool = False) -> None:
        plain: dict[str, Any] = dict.fromkeys(["markup", "highlight", "emoji", "force_jupyter"], False)
        self._console = _Console(soft_wrap=True, quiet=quiet, stderr=stderr, **plain)
        self._in_notebook = Console().is_jupyter
        self._live = live and not quiet and (self._in_notebook or self._console.file.isatty())
        self._bar: Bar | None = None
        self._total_steps = self._earlier_steps = 0
        self._next_line = float("inf")

    def say(self, text: str) -> None:
        if text.startswith("warning:") and not self._console.quiet:
            try:
                print(text, file=sys.stderr, flush=True)
            except BrokenPipeError:
                drop_unread()
        else:
            self._console.print(text)

    def facts(self, facts: Mapping[str, str]) -> None:
        for name, text in facts.items():
            self.say(f"{name:<12}{text}")
        self.say("")

    def table(self, header: list[str], rows: list[list[str]]) -> None:
        widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
        for first, *rest in (header, *rows):
            self.say("  ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]))
        self.say("")

    @contextlib.contextmanager
    def progress(self, total_steps: int, earlier_steps: int = 0) -> Iterator[None]:
        self._total_steps, self._earlier_steps = earlier_steps + total_steps, earlier_steps
        if not self._live:
            self._next_line = 0
            yield
            return
        with notebook_bar(total_steps) if self._in_notebook else terminal_bar(self._console, total_steps) as self._bar:
            yield

    def advance(self, step: int, loss: float, rows_per_second: float | None) -> None:
        if rows_per_second is None:
            return
        status = f"loss {loss:.4f}  {rows_per_second:,.0f} rows/s"
        if self._bar:
            self._bar(step - self._earlier_steps, status)
        elif time.monotonic() >= self._next_line:
            self._next_line = time.monotonic() + _PLAIN_LINE_SECONDS
            self.say(f"step {step:,}/{self._total_steps:,}  {status}")

    def validated(self, step: int, scores: str, is_best: bool) -> None:
        self.say(f"step {step:,}/{self._total_steps:,}  valid {scores}" + ("  (best)" if is_best else ""))

    def summary(self, result: Mapping[str, Any], task: Task, run_dir: Path) -> None:
        splits, rows = [split for split in ("valid", "test") if result[split]], {}
        earlier = {f"{split} before": own for split in splits if (own := (result.get("before") or {}).get(split))}
        columns = {split: result[split] for split in splits} | earlier
        flat = [scalars(own) for own in columns.values()]
        for path, title in task.titles.items():
            if any((key := path.replace(".", "/")) in own for own in flat):
                rows[title] = [format_metric(own.get(key)) for own in flat]
        rows = {f"weights of step {result['weights_step']:,}": list(columns)} | rows
        left, width = max(28, *map(len, rows)), max([12, *(len(cell) + 2 for row in rows.values() for cell in row)])
        self.say("")
        for title, cells in rows.items() if columns else ():
            self.say(title.ljust(left) + "".join(cell.rjust(width) for cell in cells))
        if not result["valid"]:
            self.say("There are no validation rows, so the last weights are kept.")
        elif result["weights_step"] == result.get("start_step", 0) and earlier:
            self.say("Nothing did better on the validation rows than the starting weights, so those are kept.")
        speed = f"{result['rows_per_second']:,.0f} rows/s, " if result["rows_per_second"] else ""
        steps = f"{result['steps'] - result.get('start_step', 0):,} steps"
        steps += f", at step {result['steps']:,}" * ("start_step" in result)
        self.say(f"\nStopped after {steps}: {STOP_REASONS[result['stop_reason']]}.")
        memory = format_bytes(result["peak_memory_bytes"]) + " in the fullest process" * (result["workers"] > 1)
        self.say(f"{speed}peak memory {memory}. Results are in {run_dir}")
        found = {split: list(task.warnings(result[split])) for split in splits}
        if split := next(filter(found.get, splits), None):
            for warning in found[split]:
                self.say(f"Note: on the {split} rows, {warning}.")
