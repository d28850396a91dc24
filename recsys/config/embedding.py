"""Settings of the `embedding` group."""

from typing import Annotated, Literal, Self

from pydantic import model_validator

from recsys.config.section import Count, NonNegative, OneOrMore, Section, Text, execution, mathematics

Backend = Literal["sok", "tf"]
Dtype = Literal["float32", "bfloat16"]
Initializer = Literal["uniform", "normal", "constant"]


class HashPolicy(Section):
    """Decides which keys of a hash table have a row, as the keys of `embedding.hash` do.

    A key gets a row in the step that brings its count in training to `admit_after`. Each read by a lookup counts, and
    evaluation neither counts nor inserts. Until then the key reads zeros, which count in a mean, and its gradient is
    dropped.

    Keys fall into `partitions` by a hash, each with an equal share of `capacity`, so eviction starts a little before
    the whole table is full. A full partition drops the key last seen at the earliest step (`lru`) or seen least often
    (`lfu`), and of equals the lowest. Keys of the current batch are never dropped; if they fill the partition, the new
    key waits. Optimizer state and counts go with the row, and a key that returns starts afresh.

    With a capacity, a partition that counts more than four waiting keys for each row keeps the most recent two for
    each. Without one, every waiting key has a counter.
    """

    capacity: Annotated[Count | None, mathematics("Most keys in one table; null: it grows without limit.")] = None
    admit_after: Annotated[Count, mathematics("A key gets a row once training has seen it this often.")] = 1
    eviction: Annotated[Literal["lru", "lfu"], mathematics("Evict the least recently or least often seen.")] = "lru"
    partitions: Annotated[Count, mathematics("Parts of a table, each with a share of the capacity.", le=65536)] = 64

    @model_validator(mode="after")
    def _every_partition_has_room(self) -> Self:
        if self.capacity and self.capacity < self.partitions:
            raise ValueError(f"hash.capacity ({self.capacity}) must be at least hash.partitions ({self.partitions})")
        return self


class EmbeddingSettings(Section):
    kind: Annotated[Backend, execution("Tables in our kernels, or in stock TensorFlow ops.")]
    initializer: Annotated[Initializer, mathematics("How embeddings are initialised.")] = "uniform"
    initial_scale: Annotated[
        float | None, mathematics("Bound, standard deviation or constant; null: √(1/rows), or 0.05 for raw keys.")
    ] = None
    frozen: Annotated[tuple[Text, ...], OneOrMore, mathematics("Names of tables that are not trained.")] = ()
    l2: Annotated[NonNegative, mathematics("λ of the penalty (λ/2)·Σe² over whole tables; needs `adam`.")] = 0.0
    dtype: Annotated[Dtype, mathematics("How rows are stored; `bfloat16` needs `sok`.")] = "float32"
    hash_tables: Annotated[bool, mathematics("Give a row only to the keys that occur; needs `sok`.")] = False
    hash: HashPolicy = HashPolicy()
    host_memory: Annotated[bool, execution("On a GPU, keep the tables in the host's memory.")] = False

    @model_validator(mode="after")
    def _options_apply(self) -> Self:
        if self.kind == "tf" and self.hash_tables:
            raise ValueError("embedding.hash_tables needs embedding=sok: embedding=tf has only static tables")
        if self.kind == "tf" and self.dtype != "float32":
            raise ValueError(f"embedding.dtype={self.dtype} needs embedding=sok: embedding=tf stores only float32")
        if not self.hash_tables and self.hash != HashPolicy():
            raise ValueError("the keys under embedding.hash need embedding.hash_tables=true")
        if self.initializer == "constant" and self.initial_scale is None:
            raise ValueError("embedding.initializer=constant needs its value in embedding.initial_scale")
        return self
