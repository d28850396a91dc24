"""Settings of the `schedule` and `embedding_schedule` groups. docs/formulas.md has the formulas."""

from typing import Annotated, Literal

from recsys.config.section import Count, CountOrZero, Fraction, NonNegative, Positive, Section, mathematics


class Constant(Section):
    kind: Literal["constant"] = "constant"


class _Floored(Section):
    min_lr: Annotated[NonNegative, mathematics("Floor of the rate, in every phase.")] = 0.0
    start_step: Annotated[
        CountOrZero | None, mathematics("Steps before it began, which `continue_from` sets; null: it begins afresh.")
    ] = None


class _Decaying(_Floored):
    warmup_steps: Annotated[CountOrZero, mathematics("Steps of linear warm-up.")]
    decay_start_step: Annotated[CountOrZero | None, mathematics("When the decay starts; null: after the warm-up.")] = (
        None
    )
    decay_steps: Annotated[Count | None, mathematics("Length of the decay; null: to the end of the run.")] = None
    reference_batch_size: Annotated[
        Count | None, mathematics("The batch size that the step counts are meant for; they are rescaled to the run's.")
    ] = None

    def phases(self, total_steps: int, batch_size: int) -> tuple[int, int, int]:
        """Returns, in the run's own steps, the length of the warm-up, the start of the decay, and its length."""

        def rescaled(steps: int) -> int:
            return steps * (self.reference_batch_size or batch_size) // batch_size

        warmup = rescaled(self.warmup_steps)
        start = warmup if self.decay_start_step is None else rescaled(self.decay_start_step)
        return warmup, start, max(1, rescaled(self.decay_steps) if self.decay_steps else total_steps - start)

    def fixed_phases(self, total_steps: int, batch_size: int) -> dict[str, int | None]:
        """Returns the keys that give those phases in a run of any length."""
        names = "warmup_steps", "decay_start_step", "decay_steps"
        return {**dict(zip(names, self.phases(total_steps, batch_size), strict=True)), "reference_batch_size": None}


class WarmupPoly(_Decaying):
    kind: Literal["warmup_poly"] = "warmup_poly"
    power: Annotated[Positive, mathematics("Exponent of the decay.")]


class Cosine(_Decaying):
    kind: Literal["cosine"] = "cosine"


class Plateau(_Floored):
    kind: Literal["plateau"] = "plateau"
    factor: Annotated[Fraction, mathematics("What a cut multiplies the rate by.", gt=0)]
    patience_evals: Annotated[Count, mathematics("Cut after this many evaluations in a row without a gain.")]


ScheduleSettings = Constant | WarmupPoly | Cosine | Plateau
