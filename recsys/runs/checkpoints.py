"""A run's checkpoints: which are kept, and which one it goes on from. Every rank calls each method."""

import contextlib
import secrets
from collections.abc import Callable, Collection
from typing import Any

from recsys.checksums import Damaged
from recsys.errors import RecsysError
from recsys.files import remove
from recsys.runs.checkpoint import DENSE, DENSE_STATE, Checkpoint, Manifest, Replaced
from recsys.runs.folder import RunFolder
from recsys.runs.loading import load_tables, load_variables
from recsys.runs.saving import save
from recsys.runs.state import ModelState


class Checkpoints:
    def __init__(self, folder: RunFolder, state: ModelState, keep: int, say: Callable[[str], None]) -> None:
        self._folder, self._state, self._peers, self._keep, self._say = folder, state, state.peers, keep, say
        self._saved_step: int | None = None

    def save(self, step: int, **progress: Any) -> None:
        """Saves the state, with `progress` in the manifest. If this step is saved already, only that is rewritten."""
        path = self._folder.checkpoint(step)
        try:
            if step != self._saved_step:
                save(self._state, path, progress | {"step": step})
            elif self._peers.rank == 0:
                Checkpoint.open(path).manifest.model_copy(update=progress).write(path)
        except OSError as error:
            if self._peers.size == 1:  # otherwise a peer may be writing there, and the launcher tidies up
                self._folder.tidy()
            left = f"; the same command resumes from step {self._saved_step:,}" if self._saved_step is not None else ""
            raise RecsysError(f"cannot save {path}: {error.strerror or error}{left}") from error
        self._saved_step = step
        if self._peers.rank == 0:
            self._remove_old()
        self._peers.share()

    def restore(self) -> Manifest | None:
        """Loads the latest intact checkpoint. Later ones are renamed, since their steps will be saved again."""
        steps, faults = self._peers.share(self._folder.checkpoint_steps())[0], {}
        for number in steps:
            if not (fault := self._fault(number)):
                break
            faults[number] = fault
        else:
            if faults:
                remedy = f"Restore one, or remove {self._folder.checkpoint(0).parent} to train from the start"
                raise RecsysError(f"no checkpoint is intact: {'; '.join(faults.values())}. {remedy}")
            return None
        checkpoint = Checkpoint.open(self._folder.checkpoint(number))
        for damaged, fault in faults.items():
            self._set_aside(damaged, f"{fault}; the checkpoint of step {number:,} is used")
        self.load(checkpoint, optimizer=True)
        self._saved_step, best = number, checkpoint.manifest.best_step
        if best is not None and best != number and (fault := self._fault(best)):
            self._set_aside(best, f"{fault}; it had the best weights, so the best is now chosen among later ones")
            return checkpoint.manifest.model_copy(update={"best_step": None})
        return checkpoint.manifest

    def load(self, checkpoint: Checkpoint, optimizer: bool = False, grown: Collection[str] = ()) -> None:
        """Loads the weights, and perhaps the optimizer's state. Tables in `grown` may have gained rows since."""
        state = self._state
        load_variables(checkpoint, state.variables, DENSE, state.dense_names(optimizer=False))
        if optimizer:
            load_variables(checkpoint, state.optimizer_state, DENSE_STATE, state.dense_names(optimizer=True))
        load_tables(checkpoint, state.tables, lambda name: state.plan.part(name, self._peers.rank), optimizer, grown)

    def take_over(self, folder: RunFolder, number: int, grown: Collection[str]) -> Checkpoint:
        """Loads a step of another run, with its optimizer state."""
        try:
            checkpoint = Checkpoint.open(folder.checkpoint(number)).held_open()
            checkpoint.verify(self._share_of(checkpoint))
        except Replaced:
            raise RecsysError(f"continue_from: {folder.path} has just replaced its step {number:,}") from None
        except Damaged as error:
            raise RecsysError(f"continue_from: {error}; restore it, or name an earlier run or checkpoint") from None
        self._peers.share()
        self.load(checkpoint, True, grown)
        return checkpoint

    def load_weights(self, folder: RunFolder, number: int | None = None) -> Checkpoint:
        """Loads the best weights of a run, or those of a step. The chief verifies them."""
        while True:  # until every rank holds a checkpoint of a run that may be replacing its own
            checkpoint = folder.weights(number) if self._peers.rank == 0 else None
            step = self._peers.share(checkpoint and checkpoint.manifest.step)[0]
            with contextlib.suppress(Replaced):
                checkpoint = checkpoint or Checkpoint.open(folder.checkpoint(step)).held_open()
            if all(self._peers.share(checkpoint is not None)) and checkpoint:
                self.load(checkpoint)
                return checkpoint

    def _share_of(self, checkpoint: Checkpoint) -> list[str]:
        """Returns the files that this rank verifies."""
        return list(checkpoint.manifest.files)[self._peers.rank :: self._peers.size]

    def _fault(self, number: int) -> str | None:
        fault = None
        try:
            checkpoint = Checkpoint.open(self._folder.checkpoint(number))
            checkpoint.verify(self._share_of(checkpoint))
        except Damaged as error:
            fault = str(error)
        return next(filter(None, self._peers.share(fault)), None)

    def _set_aside(self, number: int, why: str) -> None:
        self._say(f"warning: {why}")
        if self._peers.rank == 0 and (path := self._folder.checkpoint(number)).exists():
            path.rename(path.with_suffix(f".{secrets.token_hex(2)}.damaged"))

    def _remove_old(self) -> None:
        """Keeps the last few, and the best one that each of them names, which a run that falls back to it needs."""
        last = self._folder.intact_manifests()[: self._keep]
        wanted = {number for manifest in last for number in (manifest.step, manifest.best_step)}
        for number in set(self._folder.checkpoint_steps()) - wanted:
            path = self._folder.checkpoint(number)
            remove(path.rename(path.with_suffix(".partial")))
