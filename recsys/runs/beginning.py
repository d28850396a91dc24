"""What is written to a run's folder before its first step, and written again on resuming if it was lost."""

from collections.abc import Mapping

from filelock import FileLock

from recsys.checksums import Damaged
from recsys.config.run import Settings
from recsys.data import encoding
from recsys.data.splits import Splits
from recsys.files import remove, workplace, write_json
from recsys.runs import data_files, settings_file
from recsys.runs.checkpoint import Manifest
from recsys.runs.folder import RunFolder
from recsys.tracking import metrics_file, run_files
from recsys.tracking.model_source import store_source
from recsys.tracking.provenance import provenance


def begin_run(
    folder: RunFolder, settings: Settings, data: Splits, resumed: Manifest | None, origin: Mapping[str, str]
) -> None:
    """Starts or resumes the run. What was logged after the checkpoint that it resumes from is dropped.

    `origin` says where its first weights come from, for the provenance.
    """
    path = folder.path
    path.mkdir(parents=True, exist_ok=True)
    if resumed and not folder.has_intact_encoding():
        _write_encoding_again(folder, data)
    (path / run_files.RESULT).unlink(missing_ok=True)
    folder.tidy()
    settings_file.write(path, settings.as_dict())
    if not folder.fingerprint:
        store_source(settings.model.target, path)
    source = RunFolder.with_step(other)[0].path if (other := settings.init_from or settings.continue_from) else None
    for name in data_files.lacking(path, data) if folder.fingerprint else data_files.names_for(data):
        data_files.write(name, path, data, source)
    known = folder.provenance
    if not (folder.fingerprint and folder.has_intact_encoding()):
        data.encoding.write(path, vocabularies_in=data.folder)
        digests = {"data_fingerprint": data.fingerprint, "encoding_digest": encoding.encoding_digest(path)}
        known = provenance(settings) | known | digests
    elif not folder.read_provenance_file():
        known = provenance(settings) | known
    if (known := known | dict(origin)) != folder.read_provenance_file():
        write_json(path / run_files.PROVENANCE, known)
    metrics_file.rewind(path, *((resumed.metrics_bytes, resumed.step) if resumed else (0, 0)))


def lost_files(folder: RunFolder, data: Splits) -> list[str]:
    """Returns the files of a finished run that are missing or damaged, and that `begin_run` would write again."""
    lost = [] if folder.began_in_format_1 else data_files.lacking(folder.path, data)
    lost += [] if folder.read_provenance_file() == folder.provenance else [run_files.PROVENANCE]
    return lost if folder.has_intact_encoding() else [encoding.FOLDER, *lost]


def copy_encoding(source: RunFolder, folder: RunFolder, settings: Settings) -> None:
    """Readies a new run in `folder` to encode its data as `source` did."""
    with FileLock(folder.path / ".rerun.lock"):  # on a cluster every rank comes here, and the first one writes
        if folder.has_begun or folder.stored_encoding():
            return
        with folder.claimed():
            settings_file.write(folder.path, settings.as_dict())
            encoding.Encoding.read(source.path).write(folder.path, vocabularies_in=source.path)
            write_json(folder.path / run_files.PROVENANCE, {"encoding_digest": encoding.encoding_digest(folder.path)})


def _write_encoding_again(folder: RunFolder, data: Splits) -> None:
    """Refuses an encoding that comes out otherwise, since the weights fit only the one that they were trained with."""
    own = folder.path / encoding.FOLDER
    with workplace(own) as new:
        new.mkdir()
        data.encoding.write(new, vocabularies_in=data.folder)
        if encoding.encoding_digest(new) != folder.provenance["encoding_digest"]:
            raise Damaged(own, "its checksum is wrong, and its data is encoded otherwise now", "restore it")
        remove(own)
        (new / encoding.FOLDER).rename(own)
