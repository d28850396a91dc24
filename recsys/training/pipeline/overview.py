"""What a run and `plan` say of a pipeline."""

from recsys.config.run import Settings
from recsys.config.strategy import Pipeline
from recsys.embedding.plan import Plan
from recsys.embedding.rule import Rule
from recsys.models.model import Model
from recsys.runtime.memory import format_bytes
from recsys.training.pipeline.cuts import Cuts


def describe(settings: Settings, model: Model, cuts: Cuts) -> dict[str, str]:
    assert isinstance(settings.strategy, Pipeline)
    stages = range(len(cuts.starts))
    return {
        "model": f"{type(model).__name__}: {', '.join(model.inputs)}; {sum(map(cuts.weights, stages)):,} dense weights",
        "strategy": f"pipeline: {settings.strategy.micro_batches} micro-batches; "
        + " | ".join(map(cuts.describe, stages)),
    }


def table(settings: Settings, cuts: Cuts, plan: Plan) -> tuple[list[str], list[list[str]]]:
    slots, batch = 1 + len(Rule.of(settings.optimizer).first_state), settings.trainer.global_batch_size
    across = [0, *(sum(cuts.incoming(stage).values()) for stage in range(1, len(cuts.starts))), 0]
    rows = [
        [
            str(stage),
            cuts.describe(stage),
            f"{cuts.weights(stage):,}",
            format_bytes(4 * slots * cuts.weights(stage) + plan.rank_bytes(stage)),
            format_bytes(4 * batch * (across[stage] + across[stage + 1])),
        ]
        for stage in range(len(cuts.starts))
    ]
    return ["stage", "holds", "dense weights", "memory", "sends a step"], rows
