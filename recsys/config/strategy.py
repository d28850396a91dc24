"""Settings of the `strategy` group. docs/scale-out.md explains them."""

import re
from typing import Annotated, Any, ClassVar, Literal, Self, get_args

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from recsys.config.section import Count, OneOrMore, Positive, Section, Text, execution, mathematics

DEFAULT_WORKERS = 2

Sharding = Literal["auto", "row_wise", "table_wise", "replicated"]
Engine = Literal["mirrored", "multiworker", "horovod"]
Device = Annotated[
    Literal["auto", "cpu", "gpu"], execution("`auto` takes GPUs if there is one for each rank, and otherwise CPUs.")
]


def parse_cores(text: str) -> set[int]:
    """Parses Linux's notation, as in 0-15,32-47."""
    ranges = [re.fullmatch(r"(\d{1,5})(?:-(\d{1,5}))?", part.strip()) for part in text.split(",")]
    parts = [range(int(one[1]), int(one[2] or one[1]) + 1) if one else range(0) for one in ranges]
    if not all(parts):
        raise ValueError(f"strategy.cores takes entries such as '0-15,32-47', got {text!r}")
    return set().union(*parts)


def _core_list(value: object) -> object:
    text = str(value) if type(value) is int else value
    if isinstance(text, str):
        parse_cores(text)
    return text


Cores = Annotated[
    tuple[Annotated[str, BeforeValidator(_core_list)], ...],
    OneOrMore,
    execution("The cores of each rank of a host, as `'0-15,32-47'`; none: those nearest to its GPU."),
]


def _placements(wishes: dict[str, Any]) -> dict[str, Any]:
    for name, wish in wishes.items():
        if wish not in get_args(Sharding) and not (type(wish) is int and wish >= 0):
            raise ValueError(
                f"strategy.table_sharding.{name} must be a rank or one of {', '.join(get_args(Sharding))}, got {wish!r}"
            )
    return wishes


def _one(workers: int) -> int:
    if workers != 1:
        raise ValueError(
            f"strategy=single has one worker, not {workers}; use strategy=multiworker or strategy.workers=1"
        )
    return workers


class Single(Section):
    kind: Literal["single"] = "single"
    workers: Annotated[Count, AfterValidator(_one), execution("Always 1.")] = 1
    device: Device = "auto"
    cores: Cores = ()


class _Launched(Section):
    engine: ClassVar[Engine]
    workers: Annotated[
        Annotated[Count, Field(le=4096)] | None, execution("Their number; null: as many as the cluster has, or else 2.")
    ] = None
    device: Device = "auto"
    cores: Cores = ()
    timeout_seconds: Annotated[Positive, execution("How long a rank waits for the others, also at the start.")] = 300.0


class DataParallel(_Launched):
    sharding: Annotated[Sharding, execution("How tables are placed.")] = "auto"
    table_sharding: Annotated[
        dict[str, Any], AfterValidator(_placements), execution("By table: a `sharding`, or the rank to hold it whole.")
    ] = {}  # noqa: RUF012 (Pydantic copies it)
    compress_gradients: Annotated[bool, mathematics("All-reduce the dense gradients in float16.")] = False
    compress_vectors: Annotated[
        bool, mathematics("In training, exchange sharded tables' vectors and their gradients in bfloat16.")
    ] = False
    direct_nccl: Annotated[bool, execution("On GPUs, call NCCL from our own ops; false: leave it to the strategy.")] = (
        True
    )


class Mirrored(DataParallel):
    engine: ClassVar[Engine] = "mirrored"
    kind: Literal["mirrored"] = "mirrored"

    @model_validator(mode="after")
    def _within_limit(self) -> Self:
        if (self.workers or 0) > 11:  # TensorFlow's all-to-all mixes up more devices than that in one process
            raise ValueError(f"strategy=mirrored takes at most 11 workers, got {self.workers}; use multiworker")
        return self


class OverGrpc(_Launched):
    engine: ClassVar[Engine] = "multiworker"
    hosts: Annotated[
        tuple[Text, ...], OneOrMore, execution("Under Open MPI: the hosts in order, each with as many ranks.")
    ] = ()
    port: Annotated[Count, execution("Under Open MPI or Slurm: a host's first port.", ge=1024, le=60000)] = 24500


class Multiworker(OverGrpc, DataParallel):
    kind: Literal["multiworker"] = "multiworker"


class Horovod(DataParallel):
    engine: ClassVar[Engine] = "horovod"
    kind: Literal["horovod"] = "horovod"


class Pipeline(OverGrpc):
    kind: Literal["pipeline"] = "pipeline"
    micro_batches: Annotated[Count, execution("Parts of a batch, which the stages work on at once.", le=256)] = 8
    cuts: Annotated[
        tuple[Text, ...], OneOrMore, execution("The first layer of each later stage; none: balanced by cost.")
    ] = ()

    @model_validator(mode="before")
    @classmethod
    def _cuts_count_stages(cls, values: dict[str, Any]) -> dict[str, Any]:
        if not (cuts := values.get("cuts")):
            return values
        stages = 1 + (len(cuts) if isinstance(cuts, list | tuple) else 1)
        if values.get("workers") not in (None, stages):
            raise ValueError(f"strategy.cuts makes {stages} stages, but strategy.workers is {values['workers']}")
        return values | {"workers": stages}


ParallelSettings = Mirrored | Multiworker | Horovod | Pipeline
StrategySettings = Single | ParallelSettings
