"""Features that read one table must give an id the same row, so they get one vocabulary: the union of theirs.

The prepared rows stay as they are, since they serve any model. Their ids are renumbered as they are read.
"""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from recsys.data import cache
from recsys.data.dataset import Renumbering
from recsys.data.encoding import Encoding, encoding_digest
from recsys.data.splits import Splits
from recsys.data.vocabulary import FIRST_ROW, UNSEEN_ROW, Vocabulary
from recsys.errors import RecsysError


def share_vocabularies(
    data: Splits, readers: Mapping[str, Sequence[str]], cache_dir: str, say: Callable[[str], None]
) -> Splits:
    """`readers` has the features that read each table. Encodings that cannot agree are refused.

    Where the vocabularies have grown, the ids that they had keep their rows.
    """
    encoding, numbers = data.encoding, data.encoding.vocabularies()
    earlier = {numbers[name]: size for name, size in data.grown_from.items()}
    groups: list[set[int]] = []
    for table, features in readers.items():
        if not earlier:
            _check_alike(encoding, table, features)
        if len(own := {numbers[name] for name in features if name in numbers}) > 1:
            joined = own.union(*(group for group in groups if group & own))
            groups = [*(group for group in groups if not group & own), joined]
    if not groups:
        return data

    def build(folder: Path) -> cache.Built:
        encoding.write(folder, vocabularies_in=data.folder)
        sizes = {}
        for group in groups:
            own = [(Vocabulary.read(data.folder, number), earlier.get(number, FIRST_ROW)) for number in group]
            if union := _union(own):
                for number in group:
                    union.write(folder, number)
                    sizes[number] = union.size
        encoding.with_vocabularies(sizes).write(folder)
        return cache.Built()

    inputs = [encoding_digest(data.folder), sorted(map(sorted, groups)), *sorted(earlier.items())]
    return in_vocabularies_of(cache.prepare(cache_dir, "shared", inputs, build, say).folder, data)


def _union(vocabularies: Sequence[tuple[Vocabulary, int]]) -> Vocabulary | None:
    """Each comes with its earlier size. In format 1 they were kept apart, and those cannot be joined any more."""
    first, *others = (one.as_it_was(size) for one, size in vocabularies)
    if not all(np.array_equal(one.keys, first.keys) for one in others):
        return None
    return first.grown(np.unique(np.concatenate([one.in_row_order()[len(first.keys) :] for one, _ in vocabularies])))


def in_vocabularies_of(folder: Path, data: Splits) -> Splits:
    """Returns the rows as the encoding in `folder` numbers them. It differs from theirs at most in its vocabularies."""
    if not data.encoding.vocabularies() or encoding_digest(folder) == encoding_digest(data.folder):
        return data
    encoding, rows = Encoding.read(folder), dict[str, NDArray[np.int32]]()
    for name, number in data.encoding.vocabularies().items():
        known = encoding.table_rows(number, Vocabulary.read(data.folder, number).in_row_order(), folder)
        rows[name] = np.concatenate([[0, UNSEEN_ROW], known, [-1]]).astype(np.int32)  # padding reads the last
    encoding = encoding.with_bags(list(data.encoding.schema.bag_lengths.values()))
    if any(dataset.expansion for dataset in data.datasets.values()):
        raise RecsysError("data.multi_hot draws ids for each feature apart, so features cannot share a vocabulary")
    renumbering = Renumbering(encoding.schema, rows)
    datasets = {split: dataclasses.replace(own, renumbering=renumbering) for split, own in data.datasets.items()}
    return dataclasses.replace(data, datasets=datasets, folder=folder, encoding=encoding)


def _check_alike(encoding: Encoding, table: str, names: Sequence[str]) -> None:
    kinds: dict[str, str] = {}
    for number, feature in enumerate(encoding.schema.features):
        if feature.name in names:
            kind = f"encoding={encoding.id_kinds[number]}" if number < len(encoding.id_kinds) else None
            buckets = f" with hash_buckets={(feature.size or 0) - 1}" * (kind == "encoding=hash")
            kinds.setdefault(kind + buckets if kind else f"buckets of {feature.name}", feature.name)
    if len(kinds) > 1:
        (one, first), (other, second), *_ = kinds.items()
        raise RecsysError(
            f"{first} and {second} share the table {table}, but one has {one} and the other {other}, so unrelated ids "
            "would share rows; encode them alike, or give each a table of its own"
        )
