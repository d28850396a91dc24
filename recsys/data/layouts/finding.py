"""Which layout the paths of `data=binary` have, and their shards."""

from pathlib import Path

from recsys import checksums
from recsys.config.sources import Binary
from recsys.data.layouts import columns, records, sok, torchrec
from recsys.data.paths import KEYS, check_apart, files_of, named_paths
from recsys.data.shard import Shard
from recsys.data.stored_bags import FOLDER as BAGS
from recsys.errors import RecsysError


def find_shards(settings: Binary) -> tuple[str, dict[str, list[Shard]]]:
    """Returns the layout, and the shards of each split that is given."""
    paths = named_paths(settings, lambda entries: _possible_splits(entries, settings.layout))
    layout = settings.layout or _layout_of(paths["train"][0])
    if layout == "feature_spec":
        shards = _of_feature_specs(paths)
    else:
        units = {split: _units(layout, listed, KEYS[split]) for split, listed in paths.items()}
        opened = iter(_open(layout, [unit for listed in units.values() for unit in listed]))
        shards = {split: [next(opened) for _ in listed] for split, listed in units.items()}
    check_apart({split: [shard.labels.path for shard in listed] for split, listed in shards.items()})
    first = shards["train"][0]
    for shard in (shard for listed in shards.values() for shard in listed):
        if shard.schema != first.schema:
            raise RecsysError(f"{shard.labels.path} and {first.labels.path} belong to data of different shapes")
        remedy = "correct dense_raw_type and dense_log in metadata.json" if layout == "sok" else "check data.layout"
        shard.check_dense_type(remedy)
    return layout, shards


def _possible_splits(entries: list[Path], layout: str | None) -> list[Path]:
    """A spec names its own splits. Where splits are folders, a file such as train.txt beside them is none."""
    if layout in (None, "feature_spec") and any(path.name == columns.FEATURE_SPEC for path in entries):
        return []
    if layout in (None, "sok", "sok_columns") and any((path / "label.bin").exists() for path in entries):
        return [path for path in entries if path.is_dir()]
    return entries


def _layout_of(path: Path) -> str:
    if path.name == columns.FEATURE_SPEC or (path / columns.FEATURE_SPEC).exists():
        return "feature_spec"
    if days := torchrec.days_of([path]):
        found = [layout for layout, ending in torchrec.IDS.items() if Path(f"{days[0]}{ending}").exists()]
        if len(found) > 1:
            raise RecsysError(f"{path} has one-hot and multi-hot ids; choose data.layout={' or '.join(found)}")
        return found[0] if found else "torchrec"
    if (path / "category_0.bin").exists():
        return "sok_columns"
    if (path / "label.bin").exists() or (path / "metadata.json").exists():
        return "sok"
    raise RecsysError(
        f"data.path: nothing in {path} says who wrote it. For files of whole records, set data.layout to one of "
        f"{', '.join(records.PRODUCERS)}; for SOK's layout, name the folder of label.bin and metadata.json"
    )


def _units(layout: str, paths: list[Path], key: str) -> list[Path]:
    """Returns the file, day or folder that each shard is made from."""
    if layout in records.PRODUCERS:
        return files_of(paths, key)
    if layout in torchrec.IDS:
        if not (days := torchrec.days_of(paths)):
            raise RecsysError(f"{key}: {paths[0]} has no file named like day_0_dense.npy")
        return days
    if files := [path for path in paths if not path.is_dir()]:
        raise RecsysError(f"{key}: {files[0]} is a file; the layout {layout} takes the folder of label.bin")
    return paths


def _open(layout: str, units: list[Path]) -> list[Shard]:
    if layout in records.PRODUCERS:
        return [records.open_records(unit, layout) for unit in units]
    if layout in torchrec.IDS:
        return [torchrec.open_day(unit, layout) for unit in units]
    if layout == "sok_columns":
        return columns.open_sok_columns(units)
    _verify_prepared(units)
    return sok.open_folders(units)


def _verify_prepared(splits: list[Path]) -> None:
    """Checks the rows of splits that lie in a folder which we prepared, or in a copy of one."""
    for parent in {split.absolute().parent for split in splits}:
        folders = [*(split.absolute() for split in splits), parent / BAGS]
        names = [f"{one.name}/{path.name}" for one in folders if one.parent == parent for path in one.glob("*.bin")]
        remedy = f"prepare it again, or if you changed it on purpose, remove {parent / checksums.FILE}"
        checksums.verify(parent, sorted(names), remedy)


def _of_feature_specs(paths: dict[str, list[Path]]) -> dict[str, list[Shard]]:
    """A spec that is named for validation or test gives its test rows."""
    shards: dict[str, list[Shard]] = {}
    for split, listed in paths.items():
        for path in listed:
            own = columns.open_feature_spec(path / columns.FEATURE_SPEC if path.is_dir() else path)
            if (wanted := "train" if split == "train" else "test") not in own:
                raise RecsysError(f"{path}: source_spec has no {wanted}")
            shards.setdefault(split, []).append(own[wanted])
            if split == "train" and "test" in own and "test" not in paths:
                shards.setdefault("test", []).append(own["test"])
    return shards
