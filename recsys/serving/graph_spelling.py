"""The rules of data/reading/spelling.py, carried out by stock TensorFlow ops."""

import functools
from collections.abc import Callable

import tensorflow as tf

from recsys.data.columns import Category
from recsys.data.reading import spelling


class _GraphOps:
    matches = staticmethod(tf.strings.regex_full_match)
    lower = staticmethod(tf.strings.lower)
    where = staticmethod(tf.where)
    from_integer = staticmethod(tf.strings.as_string)

    def replace(self, text: tf.Tensor, pattern: str, rewrite: str) -> tf.Tensor:
        return tf.strings.regex_replace(text, pattern, rewrite, replace_global=False)

    def to_integer(self, text: tf.Tensor) -> tf.Tensor:
        return tf.strings.to_number(text, tf.int64)

    def to_float(self, text: tf.Tensor) -> tf.Tensor:
        return tf.strings.to_number(text, tf.float64)

    def from_float(self, values: tf.Tensor, digits: int) -> tf.Tensor:
        return tf.strings.as_string(values, precision=digits, shortest=True)

    def single(self, values: tf.Tensor) -> tf.Tensor:
        return tf.cast(tf.cast(values, tf.float32), tf.float64)

    def change(self, text: tf.Tensor, pattern: str, function: Callable[[tf.Tensor], tf.Tensor]) -> tf.Tensor:
        places = tf.where(self.matches(text, pattern))
        return tf.cond(
            tf.size(places) > 0,
            lambda: tf.tensor_scatter_nd_update(text, places, function(tf.gather_nd(text, places))),
            lambda: text,
        )


@functools.cache
def _respelling() -> Callable[[tf.Tensor], tf.Tensor]:
    """All columns call one function. Inlined for each of them, it would slow down loading and every call."""
    rules = functools.partial(spelling.of_times_and_fractions, ops=_GraphOps())
    signature, apart = [tf.TensorSpec([None], tf.string)], {"_noinline": True}
    return tf.function(rules, input_signature=signature, autograph=False, experimental_attributes=apart)  # type: ignore[no-any-return]


def spelt(text: tf.Tensor, category: Category) -> tf.Tensor:
    text = spelling.of_numbers_and_case(text, _GraphOps(), category)
    return _GraphOps().change(text, spelling.RESPELT, _respelling()) if category.respelt else text
