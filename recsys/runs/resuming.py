"""Whether a run's folder can go on under the settings at hand. It is decided before TensorFlow is imported."""

from collections.abc import Callable
from pathlib import Path

from recsys.config.identity import changes
from recsys.config.run import Settings
from recsys.data.paths import KEYS
from recsys.data.splits import Splits
from recsys.errors import RecsysError
from recsys.runs import settings_file
from recsys.runs.folder import RunFolder
from recsys.runs.result import check_scores
from recsys.tasks import task_of
from recsys.tracking import run_files

_MOST_NAMED = 8


def moves_data(key: str) -> bool:
    """Whether the key only says where rows are. Their fingerprint tells whether they are the same."""
    return key in KEYS.values() or (key.startswith("data.join.") and key.endswith(".path"))


def check_settings(folder: RunFolder, settings: Settings) -> bool:
    """Refuses settings that would change the result, and returns whether the run is finished under their limits."""
    if not (folder.has_run and folder.has_begun):
        return False
    folder.check_provenance()
    found = [change for change in changes(folder.read_settings(), settings) if not moves_data(change.key)]
    if refused := [change for change in found if change.role == "mathematics"]:
        named = "; ".join(f"{key} was {before} and is now {after}" for key, _, before, after in refused[:_MOST_NAMED])
        settings_file.verify(folder.path)
        raise RecsysError(
            f"{folder.path} holds a run with other settings: {named}, which changes the result. {_remedy(folder)}"
        )
    result = folder.read_result()
    if result.get("status") == "finished" and not any(change.role == "limit" for change in found):
        check_scores(result, folder.path / run_files.RESULT, task_of(settings.tasks))
        return True
    if result.get("weights") and not folder.checkpoint_steps():
        raise RecsysError(f"{folder.path} has lost its checkpoints, so it cannot go on. {_remedy(folder)}")
    return False


def store_next_day(folder: RunFolder, settings: Settings, say: Callable[[str], None]) -> None:
    """It is the one key that still matters once a run is finished."""
    if (stored := folder.read_settings()).next_day != settings.next_day:
        settings_file.verify(folder.path)
        settings_file.write(folder.path, stored.replace(next_day=settings.next_day).as_dict())
        say(f"Its next_day is now [{', '.join(settings.next_day or ())}]")


def check_data(folder: RunFolder, data: Splits) -> None:
    if folder.fingerprint not in (None, data.fingerprint):
        if folder.began_in_format_1:  # whose rows are read by its own encoding
            folder.check_encoding()
        raise RecsysError(
            f"{folder.path} holds a run on other rows: the data's fingerprint was {folder.fingerprint} and is now "
            f"{data.fingerprint}{', so the log or a side table has changed' * bool(data.events)}. {_remedy(folder)}"
        )


def _remedy(folder: RunFolder) -> str:
    is_usable = folder.checkpoint_steps() and not (folder.path / run_files.INHERITED).exists()
    if is_usable and folder.read_result().get("status") == "finished":
        return f"Choose another run_dir; continue_from={folder.path} goes on from this run, or init_from its weights"
    return "Choose another run_dir, or remove this one to start it again"


def keeps_format_1(folder: RunFolder) -> bool:
    """Whether the run reads a table by an encoding of format 1, whose roles and spellings a new fit may change."""
    stored = folder.stored_encoding() if folder.has_run else None
    return stored is not None and (stored.source, stored.format) == ("table", 1)


def inherited_encoding(settings: Settings) -> Path | None:
    """Returns the folder whose encoding the data must take, if it is not to be fitted.

    A warm start keeps the other run's, which it no longer needs once it has started.
    """
    own = RunFolder(settings.run_dir)
    if keeps_format_1(own):
        return own.path
    if settings.init_from is None:
        return None
    source, _ = RunFolder.with_step(settings.init_from)
    if own.fingerprint and own.checkpoint_steps():
        source = own
    elif not source.path.is_dir():
        raise RecsysError(f"init_from: {source.path} is not a folder")
    elif source.path.resolve() == own.path.resolve():
        raise RecsysError("init_from and run_dir are the same folder; to resume a run, leave init_from as it was")
    elif not source.has_run:
        return None
    elif not source.checkpoint_steps():
        raise RecsysError(f"init_from: {source.path} has no checkpoint")
    source.check_encoding()
    return source.path
