"""`data=binary`: the user's files in SOK's layout, read in place."""

from pathlib import Path

from recsys.config.data import Binary
from recsys.data import cache
from recsys.data.dataset import Dataset
from recsys.data.paths import KEYS, check_apart, named_paths
from recsys.data.sok_layout import FILES, Metadata, open_shard
from recsys.data.splits import Splits, hold_out
from recsys.errors import RecsysError


def open_binary(settings: Binary) -> Splits:
    folders = _folders(settings)
    check_apart(folders)
    root = folders["train"][0]
    metadata = Metadata.read(root)
    raw = settings.encoding == "raw"
    for folder in (folder for listed in folders.values() for folder in listed):
        if (folder / "metadata.json").exists() and Metadata.read(folder) != metadata:
            raise RecsysError(f"{folder / 'metadata.json'} differs from {root / 'metadata.json'}")
    given = {split: Dataset.of([open_shard(f, metadata, raw) for f in listed]) for split, listed in folders.items()}
    if "valid" not in given and "test" in given and not settings.test_path:
        datasets = {"train": given["train"], "valid": given["test"], "test": given["test"]}
        note = "test also serves as validation"
    else:
        datasets, note = hold_out(given, settings)
    digest = cache.digest_files((f / name for listed in folders.values() for f in listed for name in FILES), True)
    fingerprint = cache.fingerprint(digest, metadata.model_dump(), raw, [d.rows for d in datasets.values()])
    encoding = {"source": "binary", "ids": settings.encoding, "metadata": metadata.model_dump()}
    return Splits(datasets, root, fingerprint, encoding, note=note)


def _folders(settings: Binary) -> dict[str, list[Path]]:
    """By split. A root that holds train/ brings its valid/ and test/ too, unless other folders are named for them."""
    named = named_paths(settings)
    for split, paths in named.items():
        if files := [path for path in paths if not path.is_dir()]:
            raise RecsysError(f"{KEYS[split]}: {files[0]} is a file; data=binary takes the folder of {FILES[0]}")
    roots = [path for path in named["train"] if (path / "train").is_dir()]
    found = {split: [root / split for root in roots if (root / split).is_dir()] for split in KEYS}
    for split, paths in named.items():
        found[split] = [path / split if (path / split).is_dir() else path for path in paths]
    return {split: folders for split, folders in found.items() if folders}
