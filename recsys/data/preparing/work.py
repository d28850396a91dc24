"""Jobs on an executor, here or on Dask. Each result is kept on disk, so a job that has finished is never redone.

What goes wrong with the executor is `Unavailable`, which unlike a fault of the data leaves the finished work in place.
"""

import concurrent.futures
import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar, get_type_hints

from pydantic import TypeAdapter

from recsys.config.sources import TextSource
from recsys.data import cache
from recsys.data.progress import ProgressLines
from recsys.files import whole_or_absent

_MOST_THREADS = 8
_POLL_SECONDS = 0.5
_CONNECT_SECONDS = 20
_STOP = "stop"
_VERSIONS = cache.VERSION, cache.WORK_VERSION

Argument = TypeVar("Argument")
Result = TypeVar("Result")


@dataclass(frozen=True)
class WorkContext:
    """Each job has its own folder, through which it also talks to the run that started it."""

    folder: Path

    def advance(self, done: float) -> None:
        if (self.folder.parent / _STOP).exists():
            raise concurrent.futures.CancelledError
        (self.folder / "done").write_text(str(done))

    def done(self) -> float:
        with contextlib.suppress(OSError, ValueError):
            return float((self.folder / "done").read_text())
        return 0.0

    def remembered(self, name: str, kind: type[Result], work: Callable[[], Result]) -> Result:
        path, adapter = self.folder / f"{name}.json", TypeAdapter(kind)
        if not path.exists():
            result = adapter.dump_json(work())
            with whole_or_absent(path) as partial:
                partial.write_bytes(result)
        return adapter.validate_json(path.read_bytes())


def _perform(
    function: Callable[[WorkContext, Argument], Result], context: WorkContext, argument: Argument, version: object
) -> Any:
    if version != _VERSIONS:
        raise cache.Unavailable("a Dask worker has another version of recsys, which would write other bytes")
    if not context.folder.parent.is_dir():
        raise cache.Unavailable(
            f"a Dask worker cannot see {context.folder.parent}; put data.cache_dir on a shared file system"
        )
    context.folder.mkdir(exist_ok=True)
    return context.remembered("result", get_type_hints(function)["return"], lambda: function(context, argument))


class WorkQueue:
    def __init__(self, executor: concurrent.futures.Executor, folder: Path, say: Callable[[str], None]) -> None:
        self._executor, self._folder, self._say = executor, folder, say
        self.futures: list[concurrent.futures.Future[Any]] = []

    def folder_of(self, title: str, number: int) -> Path:
        return self._folder / f"{title.lower()}-{number}"

    def run(
        self,
        title: str,
        function: Callable[[WorkContext, Argument], Result],
        arguments: Sequence[Argument],
        sizes: Sequence[int] | None = None,
    ) -> Iterator[Result]:
        """Yields the results in order, so that the fault which is reported is always the first."""
        contexts = [WorkContext(self.folder_of(title, number)) for number in range(len(arguments))]
        sizes = sizes or [1] * len(contexts)
        total = sum(sizes) or 1
        finished = [size for size, one in zip(sizes, contexts, strict=True) if (one.folder / "result.json").exists()]
        if finished:
            self._say(f"{title}: {len(finished):,} of {len(contexts):,} shards are done already")
        progress = ProgressLines(title, self._say, sum(finished) / total)
        self.futures = futures = [
            self._executor.submit(_perform, function, context, argument, _VERSIONS)
            for context, argument in zip(contexts, arguments, strict=True)
        ]
        for future in futures:
            while progress.is_due or not concurrent.futures.wait([future], _POLL_SECONDS).done:
                if progress.is_due:
                    shares = (one.done() or context.done() for one, context in zip(futures, contexts, strict=True))
                    progress.advance(sum(size * share for size, share in zip(sizes, shares, strict=True)) / total)
            yield future.result()


@contextlib.contextmanager
def start_work(settings: TextSource, folder: Path, say: Callable[[str], None]) -> Iterator[WorkQueue]:
    folder.mkdir(exist_ok=True)
    (folder / _STOP).unlink(missing_ok=True)
    with _dask(settings.dask_scheduler, say) if settings.dask_scheduler else _threads(settings.threads) as executor:
        queue = WorkQueue(executor, folder, say)
        try:
            yield queue
        except BaseException:
            for future in reversed(queue.futures):
                future.cancel()
            with contextlib.suppress(OSError):  # the disk may be full
                (folder / _STOP).touch()
            raise


def _threads(count: int | None) -> concurrent.futures.Executor:
    """The engines and NumPy work outside Python's lock. The spare thread works while another waits for the disk."""
    return concurrent.futures.ThreadPoolExecutor(
        count or min(len(os.sched_getaffinity(0)) + 1, _MOST_THREADS), "prepare"
    )


@contextlib.contextmanager
def _dask(address: str, say: Callable[[str], None]) -> Iterator[concurrent.futures.Executor]:
    try:
        import distributed
    except ImportError:
        raise cache.Unavailable('data.dask_scheduler needs Dask; in the checkout, run pip install ".[dask]"') from None
    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except ValueError as error:
        raise cache.Unavailable(f"data.dask_scheduler: {error}") from None
    with client:
        threads = sum(client.nthreads().values())
        say(f"The Dask cluster at {address} has {threads} threads" + "; waiting for workers" * (threads == 0))
        try:
            yield client.get_executor(pure=False)
        except (distributed.KilledWorker, concurrent.futures.CancelledError) as error:
            raise cache.Unavailable(f"the Dask cluster lost a task ({type(error).__name__}: {error})") from error
