"""The `generate` command."""

from pathlib import Path

from recsys.config.commands import Generate
from recsys.data.example_log import FIRST_DAYS, LATER_DAYS, write_example_log
from recsys.files import check_is_new_folder, whole_output
from recsys.tracking.terminal import Terminal


def generate(settings: Generate) -> None:
    output = Path(settings.output).expanduser().resolve()
    check_is_new_folder(output, settings.output)
    output.parent.mkdir(parents=True, exist_ok=True)
    with whole_output(output) as partial:
        write_example_log(partial, settings.events_per_day, settings.seed)
    Terminal().say(
        f"Wrote {settings.output}: {FIRST_DAYS} days of {settings.events_per_day:,} events in log/, "
        f"{LATER_DAYS} more in later/, users.csv.gz and videos.csv.gz"
    )
