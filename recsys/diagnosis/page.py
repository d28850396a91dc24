"""What `explain` found, as a page that needs no other file, as JSON, and in a few lines for the terminal."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from recsys.config.tasks import metric_named
from recsys.diagnosis import plots
from recsys.diagnosis.explaining import LARGE_DRIFT
from recsys.evaluation.metrics import format_metric, metric_at
from recsys.reports.output import check_files, write_files
from recsys.reports.templates import as_image, template
from recsys.reports.text import shortened, visible

PAGE, _JSON = "explain.html", "explain.json"
_SHOWN = 10
Found = Mapping[str, Any]


def check_folder(folder: Path) -> None:
    check_files(folder, [PAGE, _JSON], "explain")


def write_explanation(found: Found, folder: Path) -> None:
    write_files(folder, {PAGE: _as_html(found), _JSON: json.dumps(found, indent=2, allow_nan=False) + "\n"}, "explain")


def as_text(found: Found) -> str:
    score = format_metric(metric_at(found["metrics"], found["metric"]))
    lines = [f"{_title(found['metric'])} is {score} on {found['rows']:,} rows. It loses, with a feature shuffled:"]
    names = {name: shortened(visible(name), 40) for name in list(found["importance"])[:_SHOWN]}
    for name, shown in names.items():
        lines.append(f"  {shown.ljust(max(map(len, names.values())))}  {_with_error(found, name)}")
    for one in found["worst_segments"][:1]:
        where = f"{visible(one['column'])} is {shortened(visible(one['value']), 60)}"
        lines.append(
            f"It is worst where {where}: {_title(one['metric'])} {format_metric(one['score'])} on {one['rows']:,} rows."
        )
    return "\n".join(lines)


def _title(path: str) -> str:
    metric = metric_named(path)
    return metric.title if metric else path


def _with_error(found: Found, name: str) -> str:
    loss, error = found["importance"][name], found["importance_standard_error"][name]
    form = ",.1f" if max(found["importance"].values()) >= 100 else ".4f"
    return f"{loss:z{form}}" + ("" if error is None else f" ± {2 * error:{form}}")


def _as_html(found: Found) -> str:
    tasks = []
    for name, own in found.get("tasks", {"": found}).items():
        segments = [one for one in found["worst_segments"] if not name or one["metric"] == own["metric"]]
        path = segments[0]["metric"] if segments else own["metric"]
        is_shown = own["importance"] == found["importance"]
        drawn = {
            "importance": None if is_shown else plots.plot_importance(own, _title(own["metric"])),
            "calibration": plots.plot_calibration(own["calibration"]) if "calibration" in own else None,
            "segments": segments and plots.plot_segments(segments, metric_at(found["metrics"], path), _title(path)),
        }
        images = {key: as_image(svg) for key, svg in drawn.items() if svg}
        metrics = found["metrics"]["tasks"][name] if name else found["metrics"]
        tasks.append({"name": name, "metric": _title(path), "plots": images, "segments": segments, "metrics": metrics})
    names = list(found["importance"])
    unusual = sorted(names, key=lambda name: -max(found[key].get(name, 0) for key in ("drift", "unseen", "missing")))
    shown = [name for name in names if name in unusual[: plots.MOST_FEATURES]]
    return template("explain.html").render(
        found=found,
        metric=_title(found["metric"]),
        score=metric_at(found["metrics"], found["metric"]),
        importance={name: _with_error(found, name) for name in names},
        importance_plot=as_image(plots.plot_importance(found, _title(found["metric"]))),
        features_plot=as_image(plots.plot_features(shown, found, LARGE_DRIFT)),
        most_features=plots.MOST_FEATURES,
        large_drift=LARGE_DRIFT,
        tasks=tasks,
        written=format_metric,
    )
