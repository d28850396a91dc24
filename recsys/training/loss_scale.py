"""Loss scaling, which lifts float16's small gradients above its underflow."""

import tensorflow as tf

from recsys.training.diverged import Diverged

_FIRST, _LEAST, _MOST = 2.0**15, 1.0, 2.0**30
_GROWTH_STEPS = 2000
_MOST_SKIPS_IN_A_ROW = 50


class LossScale:
    """Fixed, or else halved after an overflow and doubled after 2,000 steps without one."""

    def __init__(self, fixed: float | None) -> None:
        self._fixed = fixed
        self.value = tf.Variable(fixed or _FIRST, dtype=tf.float32, trainable=False)
        self.skipped, self._skips_in_a_row, self._good = (
            tf.Variable(0, dtype=tf.int64, trainable=False) for _ in range(3)
        )
        own = {"value": self.value, "skipped": self.skipped, "in_a_row": self._skips_in_a_row, "good": self._good}
        self.state = {f"loss scale/{name}": variable for name, variable in own.items()}

    def observe(self, finite: tf.Tensor) -> None:
        good = tf.cast(finite, tf.int64)
        self.skipped.assign_add(1 - good)
        self._skips_in_a_row.assign((self._skips_in_a_row + 1) * (1 - good))
        if not self._fixed:
            grows = self._good + 1 >= _GROWTH_STEPS
            factor = tf.where(finite, tf.where(grows, 2.0, 1.0), 0.5)
            self.value.assign(tf.clip_by_value(self.value * factor, _LEAST, _MOST))
            self._good.assign((self._good + 1) * good * tf.cast(~grows, tf.int64))

    def check(self, step: int) -> None:
        """A run that skips every step must not go on for a week."""
        if self._skips_in_a_row.numpy() >= _MOST_SKIPS_IN_A_ROW:
            remedy = "lower trainer.loss_scale, or set it to null" if self._fixed else "use mixed_bfloat16 or float32"
            raise Diverged(f"the gradients have overflowed float16 {_MOST_SKIPS_IN_A_ROW} times in a row", step, remedy)

    def gauges(self) -> dict[str, float]:
        return {"loss_scale": float(self.value.numpy()), "skipped_steps": int(self.skipped.numpy())}
