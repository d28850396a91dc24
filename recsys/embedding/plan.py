"""Which rank holds which rows, and what that costs in memory and in traffic."""

import functools
from dataclasses import dataclass, replace

from recsys.config.embedding import HashPolicy
from recsys.config.features import MAX_BAG_LENGTH
from recsys.embedding.rule import Rule
from recsys.embedding.spec import Layout, Part, TableSpec

# An entry of the index, which is a quarter to half full, and the key stored by row.
_HASH_ROW_BYTES = 56
# On a GPU, with a capacity: five entries of 20 bytes, four of them for waiting keys, their vacancies, and the index.
_GPU_HASH_ROW_BYTES = 156


def gpu_hash_bytes(table: TableSpec, part: Part, rule: Rule) -> int:
    """Returns what a GPU allocates at the start for its part of a hash table, or 0 for any other table."""
    if table.hash is None:
        return 0
    return _held_rows(table.hash.capacity or 0, table.hash, part) * (rule.row_bytes(table) + _GPU_HASH_ROW_BYTES)


def _held_rows(rows: int, policy: HashPolicy, part: Part) -> int:
    return rows * len(part.keys(policy.partitions)) // policy.partitions


@dataclass(frozen=True)
class Plan:
    """A table is whole on one rank (`owners`), divided among all (`row_wise`), or whole on all (`replicated`)."""

    layout: Layout
    rule: Rule
    ranks: int
    rows_per_rank: int  # of a batch
    owners: dict[str, int]
    row_wise: tuple[str, ...]
    replicated: tuple[str, ...]
    compress_vectors: bool = False
    on_gpus: bool = False

    def held_by_first_of(self, ranks: int) -> "Plan":
        return replace(self, ranks=ranks, owners=dict.fromkeys(self.layout.tables, 0), row_wise=(), replicated=())

    def only(self, tables: list[str]) -> "Plan":
        owners = {name: rank for name, rank in self.owners.items() if name in tables}
        row_wise, replicated = (tuple(n for n in names if n in tables) for names in (self.row_wise, self.replicated))
        return replace(self, layout=self.layout.only(tables), owners=owners, row_wise=row_wise, replicated=replicated)

    def part(self, table: str, rank: int) -> Part | None:
        """What the rank holds of the table."""
        if table in self.row_wise:
            return Part(rank, self.ranks)
        return Part() if self.owners.get(table, rank) == rank else None

    def is_primary(self, table: str, rank: int) -> bool:
        """Whether the rank's rows of the table are saved and counted. Among replicas, only those of rank 0 are."""
        return rank == 0 if table in self.replicated else self.part(table, rank) is not None

    def served_by(self, rank: int) -> list[str]:
        """The tables in which the rank looks up everyone's ids. Row-wise ones lead, so they line up across ranks."""
        return [*self.row_wise, *(name for name, owner in self.owners.items() if owner == rank)]

    @functools.cached_property
    def summed(self) -> list[str]:
        """Replicas whose whole gradient is all-reduced, which is cheaper than gathering the batch's."""
        return [name for name in self.replicated if self.ranks > 1 and self.is_summable(name)]

    @functools.cached_property
    def gathered(self) -> list[str]:
        """Replicas that each train on the ids and gradients of the global batch."""
        return [name for name in self.replicated if self.layout.tables[name].trainable and name not in self.summed]

    def is_summable(self, name: str) -> bool:
        table = self.layout.tables[name]
        if table.hash or not table.trainable or (table.rows or 0) > MAX_BAG_LENGTH or self.layout.has_jagged(name):
            return False
        return 2 * self.all_reduced_values(name) <= self.ranks * self.rows_per_rank * self.vector_width(name)

    def all_reduced_values(self, name: str) -> int:
        """A gradient for each row, and a count that tells whether the row was touched."""
        table = self.layout.tables[name]
        return (table.rows or 0) * (table.width + 1)

    def vector_width(self, *tables: str) -> int:
        return sum(self.layout.widths[number] for number in self.layout.lookups_of(tables))

    def id_columns(self, *tables: str) -> int:
        features = {self.layout.lookups[number].feature for number in self.layout.lookups_of(tables)}
        return sum(self.layout.bag_lengths[feature] for feature in features)

    def most_rows(self, name: str) -> int | None:
        """None for a hash table that nothing bounds."""
        table = self.layout.tables[name]
        return min(filter(None, (table.rows, table.hash.capacity if table.hash else None)), default=None)

    def table_bytes(self, name: str, part: Part | None = Part()) -> int:  # noqa: B008
        """Includes optimizer state. A hash table counts as full, or as nothing if it has no bound."""
        table, rows = self.layout.tables[name], self.most_rows(name) or 0
        if part is None:
            return 0
        if table.hash is None:
            return len(part.keys(rows)) * self.rule.row_bytes(table)
        if self.on_gpus and table.hash.capacity:
            return gpu_hash_bytes(table, part, self.rule)
        return _held_rows(rows, table.hash, part) * (self.rule.row_bytes(table) + _HASH_ROW_BYTES)

    def rank_bytes(self, rank: int, static_only: bool = False) -> int:
        names = (name for name, table in self.layout.tables.items() if not (static_only and table.hash))
        return sum(self.table_bytes(name, self.part(name, rank)) for name in names)

    def sent_bytes(self, id_bytes: int) -> dict[str, int]:
        """Returns what one rank sends in a training step. All-to-all pads each message to the longest."""
        served = [self.served_by(rank) for rank in range(self.ranks)]
        columns = max(self.id_columns(*tables) for tables in served)
        width = max(self.vector_width(*tables) for tables in served)
        rows = self.rows_per_rank * (self.ranks - 1)
        gathered = rows * (id_bytes * self.id_columns(*self.gathered) + 4 * self.vector_width(*self.gathered))
        return {
            "ids": rows * columns * id_bytes,
            "vectors and their gradients": 2 * rows * width * (2 if self.compress_vectors else 4),
            "replicas": gathered + self.ring_bytes(4 * sum(map(self.all_reduced_values, self.summed))),
        }

    def ring_bytes(self, size: int) -> int:
        """What each rank sends to all-reduce `size` bytes."""
        return 2 * size * (self.ranks - 1) // self.ranks
