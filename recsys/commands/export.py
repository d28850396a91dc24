"""The `export` command. Its folder appears only once it is whole, and a SavedModel's only once it is checked."""

from collections.abc import Callable
from pathlib import Path

from recsys.config.commands import Export
from recsys.errors import counted
from recsys.files import check_is_new_folder, whole_output
from recsys.runs.sok_dump import write_dump
from recsys.runtime.machine import start_for_scoring
from recsys.serving import receipt
from recsys.serving.export import export_saved_model
from recsys.serving.trained import Trained
from recsys.serving.vectors import write_vectors
from recsys.tracking.terminal import Terminal


def export(settings: Export) -> None:
    say, output = Terminal().say, Path(settings.output).expanduser().resolve()
    if settings.feature and settings.input:
        (trained := Trained.open(settings, say)).check_output(output, {"input": settings.input})
        output.parent.mkdir(parents=True, exist_ok=True)
        with whole_output(output) as partial:
            count = write_vectors(trained, settings.feature, settings.input, settings.seen_only, partial, say)
        step = trained.checkpoint.manifest.step
        say(f"Wrote {counted(count, 'vector')} to {settings.output}, from the weights of step {step:,}")
        return
    is_repeated = settings.format == "saved_model" and (output / receipt.FILE).exists()
    if not is_repeated:
        check_is_new_folder(output, settings.output)
    trained = Trained.open(settings, say)
    weights = f"the weights of step {trained.checkpoint.manifest.step:,}"
    if is_repeated:
        receipt.check_receipt(output, trained, settings.check_input)
        say(f"{settings.output} already holds this export, of {weights}")
    else:
        _write_folder(settings, trained, output, say)
        say(f"Exported {weights} to {settings.output}")
    if settings.mlflow:
        start_for_scoring()  # or else MLflow would import TensorFlow, with all of its messages
        from recsys.serving.mlflow_model import log_model

        say(f"MLflow: {log_model(trained, output)}")


def _write_folder(settings: Export, trained: Trained, output: Path, say: Callable[[str], None]) -> None:
    output.parent.mkdir(parents=True, exist_ok=True)
    with whole_output(output) as partial:
        partial.mkdir()
        if settings.format == "saved_model":
            export_saved_model(trained, partial, settings.check_input, say)
            receipt.write_receipt(partial, trained, settings.check_input)
        else:
            optimizer = trained.settings.embedding_optimizer.kind
            if settings.format == "sok":
                trained.checkpoint.verify(name for name in trained.checkpoint.manifest.files if name.endswith(".state"))
            write_dump(trained.checkpoint, partial, settings.format == "sok_legacy", optimizer, say)
