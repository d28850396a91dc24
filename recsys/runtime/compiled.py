"""A function of arrays as a TensorFlow graph."""

import sys
import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import tensorflow as tf

from recsys.runtime import kernels, placement
from recsys.runtime.gpu_coverage import ops_without_gpu_kernel
from recsys.runtime.tf_internals import forget_custom_gradients


class Compiled:
    """Works like `tf.function` for arrays, without its dispatch, which takes a millisecond on cold caches.

    It traces a graph for each set of shapes, except that the arrays named in `any_length` may have any number of rows.
    """

    def __init__(self, function: Callable[..., Any], any_length: Collection[str] = ()) -> None:
        self._function, self._any_length = function, any_length
        self._graphs: dict[object, Any] = {}
        self._tracing = threading.Lock()

    def __call__(self, *arrays: Any, **named: Any) -> Any:
        with placement.current().on_host():  # the graph copies to the GPU only what is used there
            tensors = [tf.constant(array) for array in (*arrays, *named.values())]
        return self._graph(arrays, named)(*tensors)

    def here(self, threads: int, **named: Any) -> tf.Tensor:
        """Calls it on this thread, with up to this many in each op. It must give one tensor of floats, on the CPU."""
        graph = self._graph((), named)
        arguments = [*named.values(), *graph.captured_inputs]
        return kernels.ops().recsys_call_here(arguments, function=graph, threads=threads)

    def _graph(self, arrays: Sequence[Any], named: Mapping[str, Any]) -> Any:
        given = *arrays, *named.values()
        shapes = [array.shape for array in arrays]
        shapes += [(None, *one.shape[1:]) if name in self._any_length else one.shape for name, one in named.items()]
        kinds = *named, *shapes, *(array.dtype for array in given)
        if kinds not in self._graphs:
            with self._tracing:
                if kinds not in self._graphs:
                    specs = [tf.TensorSpec(shape, array.dtype) for shape, array in zip(shapes, given, strict=True)]
                    self._graphs[kinds] = self._trace(specs, len(arrays), list(named))
        return self._graphs[kinds]

    def _trace(self, specs: list[tf.TensorSpec], unnamed: int, names: list[str]) -> Any:
        def call(*given: tf.Tensor) -> Any:
            return self._function(*given[:unnamed], **dict(zip(names, given[unnamed:], strict=True)))

        function, place = tf.function(call, autograph=False).get_concrete_function(*specs), placement.current()
        forget_custom_gradients(function.graph)
        if place.gpu and place.host and (gaps := ops_without_gpu_kernel(function.graph, place.host)):
            print(f"warning: these ops have no GPU kernel and run on the host: {', '.join(gaps)}", file=sys.stderr)
        return function
