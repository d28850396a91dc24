"""The `explain` command."""

from pathlib import Path
from typing import Any

from recsys.config.commands import Explain
from recsys.diagnosis.explaining import explained
from recsys.diagnosis.page import PAGE, as_text, check_folder, write_explanation
from recsys.serving.scoring import Predictor
from recsys.serving.trained import Trained
from recsys.tracking.terminal import Terminal


def explain(settings: Explain) -> dict[str, Any]:
    say, output = Terminal(stderr=True).say, Path(settings.output).expanduser()
    check_folder(output)
    found = explained(Predictor(Trained.open(settings, say), settings.batch_size), settings.input, settings, say)
    write_explanation(found, output)
    print(f"{as_text(found)}\n\nWrote {output / PAGE}, and beside it the same as JSON")
    return found
