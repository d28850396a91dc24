"""Settings of the `trainer` group."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from recsys.config.section import Count, CountOrZero, NonNegative, Positive, Section, execution, limit, mathematics
from recsys.config.tasks import MetricPath


class _Trainer(Section):
    max_seconds: Annotated[Positive | None, limit("Stop after this long, evaluations included.")] = None
    test: Annotated[bool, limit("End by scoring the test rows.")] = True
    checkpoint_every_steps: Annotated[
        CountOrZero | None, execution("Steps between checkpoints; null: at each evaluation; 0: none by step.")
    ] = None
    checkpoint_every_seconds: Annotated[Positive | None, execution("Also after this long without one.")] = 1800.0
    keep_checkpoints: Annotated[Count, execution("How many of the last are kept, besides the best.")] = 2
    fused_ops: Annotated[
        bool | None, execution("Use our kernels in the dense layers and their optimizer; null: with `embedding=sok`.")
    ] = None


class TrainerSettings(_Trainer):
    kind: Literal["minibatch"] = "minibatch"
    global_batch_size: Annotated[Count, mathematics("Rows in one step.", le=2**22)]
    epochs: Annotated[Count, limit("Passes over the training rows.")]
    max_steps: Annotated[Count | None, limit("When set, it alone decides the length.")] = None
    eval_every_steps: Annotated[
        CountOrZero | None, mathematics("Steps between evaluations; null: each epoch; 0: only at the end.")
    ] = None
    monitor: Annotated[MetricPath, mathematics("The validation metric that defines the best.")] = "auc"
    min_delta: Annotated[NonNegative, mathematics("Smallest gain that counts for patience and `plateau`.")] = 0.0
    patience_evals: Annotated[Count | None, limit("Stop after this many evaluations in a row without a gain.")] = None
    target_auc: Annotated[Annotated[Positive, Field(le=1)] | None, limit("Stop at this validation AUC.")] = None
    keep_best: Annotated[bool, mathematics("Keep and test the best weights; false: the last ones.")] = True
    clip_norm: Annotated[Positive | None, mathematics("Largest global gradient norm, tables included.")] = None
    precision: Annotated[
        Literal["float32", "mixed_float16", "mixed_bfloat16"], mathematics("What the dense layers compute in.")
    ] = "float32"
    loss_scale: Annotated[Positive | None, mathematics("A fixed loss scale for `mixed_float16`; null: dynamic.")] = None
    tf32: Annotated[
        bool, execution("On a GPU, round the factors of float32 products to TF32, for the tensor cores.")
    ] = False
    xla: Annotated[bool, execution("Compile the dense layers and their gradients with XLA.")] = False

    @model_validator(mode="after")
    def _scale_applies(self) -> Self:
        if self.loss_scale and self.precision != "mixed_float16":
            raise ValueError("trainer.loss_scale needs trainer.precision=mixed_float16")
        if self.xla and self.fused_ops:
            raise ValueError("trainer.xla cannot compile the kernels of trainer.fused_ops=true")
        return self

    @property
    def targets(self) -> dict[str, float]:
        """The validation metrics at whose values the run stops."""
        return {"auc": self.target_auc} if self.target_auc else {}

    def total_steps(self, training_rows: int) -> int:
        return self.max_steps or self.epochs * -(-training_rows // self.global_batch_size)


class Lbfgs(_Trainer):
    """A step is one iteration, which reads all training rows once or a few times."""

    kind: Literal["lbfgs"] = "lbfgs"
    l2: Annotated[
        NonNegative | None, mathematics("λ of (λ/2)·Σw² on the mean loss; null: `embedding.l2`, or if 0, 1 / rows.")
    ] = None
    penalize_bias: Annotated[bool, mathematics("Whether the penalty covers the bias.")] = False
    history: Annotated[Count, mathematics("Pairs of steps and gradients that L-BFGS keeps.", le=1000)] = 10
    tolerance: Annotated[NonNegative, limit("Stop when no component of the scaled gradient is larger.")] = 1e-9
    max_steps: Annotated[Count, limit("Most iterations.")] = 2000
    global_batch_size: Annotated[Count, execution("Rows read at once.", le=2**22)] = 16384
    eval_every_steps: Annotated[CountOrZero, execution("Iterations between evaluations; 0: only at the end.")] = 50
    monitor: Annotated[MetricPath, execution("The validation metric that sweeps rank by.")] = "auc"

    # The result is the optimum, in float64, whatever the validation rows say on the way.
    keep_best: ClassVar[bool] = False
    min_delta: ClassVar[float] = 0.0
    patience_evals: ClassVar[None] = None
    target_auc: ClassVar[None] = None
    targets: ClassVar[dict[str, float]] = {}
    clip_norm: ClassVar[None] = None
    precision: ClassVar[str] = "float32"
    loss_scale: ClassVar[None] = None
    tf32: ClassVar[bool] = False
    xla: ClassVar[bool] = False

    def total_steps(self, training_rows: int) -> int:
        return self.max_steps

    def penalty(self, embedding_l2: float, training_rows: int) -> float:
        return (embedding_l2 or 1 / training_rows) if self.l2 is None else self.l2


AnyTrainer = TrainerSettings | Lbfgs
