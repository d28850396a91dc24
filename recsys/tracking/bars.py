"""Progress bars, for a terminal and for a notebook. Each gives a function that takes the steps done and a status."""

import contextlib
import html
import time
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

Bar = Callable[[int, str], None]
_REFRESHES = 4  # a second


@contextlib.contextmanager
def terminal_bar(console: Console, total: int) -> Iterator[Bar]:
    columns = BarColumn(), MofNCompleteColumn(), TextColumn("{task.description}"), TimeRemainingColumn()
    with Progress(*columns, console=console, refresh_per_second=_REFRESHES, transient=True) as progress:
        task = progress.add_task("compiling", total=total)
        yield lambda done, status: progress.update(task, completed=done, description=status)


@contextlib.contextmanager
def notebook_bar(total: int) -> Iterator[Bar]:
    """It is one output that is updated in place, which needs no widgets."""
    from IPython.display import display

    latest, due = (0, "compiling"), 0.0

    def shown() -> dict[str, str]:
        text = f"{latest[0]:,}/{total:,}  {latest[1]}"
        bar = f'<progress value="{latest[0]}" max="{total}" style="width: 20em; margin-right: 1em"></progress>'
        return {"text/html": bar + html.escape(text), "text/plain": text}

    def advance(done: int, status: str) -> None:
        nonlocal latest, due
        latest = done, status
        if time.monotonic() >= due:
            due = time.monotonic() + 1 / _REFRESHES
            output.update(shown(), raw=True)

    output = display(shown(), raw=True, display_id=True)
    try:
        yield advance
    finally:
        output.update(shown(), raw=True)
