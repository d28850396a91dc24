"""Settings of the `optimizer` and `embedding_optimizer` groups. docs/formulas.md has the formulas."""

from typing import Annotated, Literal

from pydantic import Field

from recsys.config.section import Fraction, NonNegative, Positive, Section, mathematics

# Both must survive the kernels' float32: a smaller ε becomes 0, and a larger decay becomes 1.
Epsilon = Annotated[float, mathematics("ε, added outside the square root.", ge=1e-30)]
Decay = Annotated[float, Field(ge=0, le=0.9999999)]
InitialAccumulator = Annotated[NonNegative, mathematics("Initial sum of squared gradients.")]


class _Optimizer(Section):
    lr: Annotated[Positive, mathematics("Peak learning rate.")]


class Sgd(_Optimizer):
    kind: Literal["sgd"] = "sgd"
    momentum: Annotated[Fraction, mathematics("μ; 0 keeps no state.")] = 0.0


class _Accumulating(_Optimizer):
    epsilon: Epsilon = 1e-8
    initial_accumulator: InitialAccumulator = 0.0


class Adagrad(_Accumulating):
    kind: Literal["adagrad"] = "adagrad"


class RowwiseAdagrad(_Accumulating):
    kind: Literal["rowwise_adagrad"] = "rowwise_adagrad"


class _Moments(_Optimizer):
    beta1: Annotated[Decay, mathematics("β₁, the decay of the mean gradient.")] = 0.9
    beta2: Annotated[Decay, mathematics("β₂, the decay of the gradient's size.")] = 0.999
    epsilon: Epsilon = 1e-8


class Adam(_Moments):
    kind: Literal["adam"] = "adam"


class LazyAdam(_Moments):
    kind: Literal["lazy_adam"] = "lazy_adam"


class Adamax(_Moments):
    kind: Literal["adamax"] = "adamax"


class Adadelta(_Optimizer):
    kind: Literal["adadelta"] = "adadelta"
    rho: Annotated[Decay, mathematics("ρ, the decay of both running means.")] = 0.95
    epsilon: Epsilon = 1e-3


class Ftrl(_Optimizer):
    kind: Literal["ftrl"] = "ftrl"
    epsilon: Epsilon = 1e-8
    initial_accumulator: InitialAccumulator = 0.0
    l1: Annotated[NonNegative, mathematics("λ₁, which sets weights to exactly zero.")] = 0.0
    l2: Annotated[NonNegative, mathematics("λ₂.")] = 0.0


DenseOptimizerSettings = Sgd | Adagrad | Adam | Adamax | Adadelta | Ftrl
OptimizerSettings = DenseOptimizerSettings | LazyAdam | RowwiseAdagrad
