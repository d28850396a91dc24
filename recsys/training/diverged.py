"""The end of a run whose numbers are no longer finite."""

from recsys.errors import RecsysError


class Diverged(RecsysError):
    def __init__(
        self, what: str, step: int, remedy: str = "lower optimizer.lr, add a warm-up, or set trainer.clip_norm"
    ) -> None:
        super().__init__(f"{what} at step {step:,}; {remedy}")
