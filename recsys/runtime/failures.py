"""TensorFlow's errors in one line, and for a lack of memory, which key to lower."""

import contextlib
import math
import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import tensorflow as tf

from recsys.errors import RecsysError
from recsys.runtime import placement
from recsys.runtime.memory import available_memory_bytes, format_bytes

Sizes = Mapping[str, Sequence[int]]  # the numbers that each key holds. The first key is the batch size
_NOISE = re.compile(
    r"Graph execution error:$|Hint: If you want to see|\d+ (root error|successful operation|derived error)"
)
# A GPU's allocator has no error of its own for a copy that finds no room, and cuBLAS none for its workspace.
_LACKS_MEMORY = re.compile(r"Dst tensor is not initialized|out of memory|ALLOC_FAILED|bad_alloc|\bOOM\b", re.IGNORECASE)
_SHAPE = re.compile(r"shape ?[\[(]([\d, ]+)[\])]")
_SMALL_BYTES = 1 << 26


def require_room(shape: Sequence[int], copies: int) -> None:
    """Refuses float32 weights that cannot fit. The system would grant them, and kill the process as it fills them."""
    if (needed := 4 * copies * math.prod(shape)) > _SMALL_BYTES and needed > (free := available_memory_bytes()):
        sizes = f"take {format_bytes(needed)} to make, and {format_bytes(free)} are free"
        raise MemoryError(f"weights of shape {list(map(int, shape))} {sizes}")


@contextlib.contextmanager
def plain_errors(sizes: Sizes | None = None) -> Iterator[None]:
    """Gives an op's own message to the user, without the graph's traceback that TensorFlow puts around it."""
    try:
        yield
    except MemoryError as error:
        raise RecsysError(_lack_of_memory(str(error), "the host", sizes or {})) from error
    except tf.errors.OpError as error:
        cause = _cause_of(error.message)
        if isinstance(error, tf.errors.InvalidArgumentError):
            raise RecsysError(cause) from error
        if not _LACKS_MEMORY.search(cause):
            if isinstance(error, tf.errors.ResourceExhaustedError):  # our tables say what is full, and what to do
                raise RecsysError(cause) from error
            raise
        on_host = re.search(r"allocator (cpu|mklcpu|gpu_host)|bad_alloc", cause)
        on_gpu = not on_host and (re.search("GPU|Dst tensor|CUBLAS|CUDA", cause) or placement.current().gpu)
        cause = re.sub(r" on /job:\S+ by allocator \S+", "", cause)
        raise RecsysError(_lack_of_memory(cause, "the GPU" if on_gpu else "the host", sizes or {})) from error


def _cause_of(message: str) -> str:
    """Returns the lines of the first fault that the op wrote itself. Each device lists its own."""
    if first := re.search(r"^ +\(0\) [A-Z_]+: +(.+)", message, re.MULTILINE):
        return first[1]
    message = re.split(r"^Detected at node .*\n(?:(?: .*)?\n)*", message, flags=re.MULTILINE)[-1]
    lines = [line for line in message.splitlines() if line[:1].strip() and "[[" not in line and not _NOISE.match(line)]
    return " ".join(lines or [message]).rpartition("}} ")[2].partition(" [Op:")[0]


def _lack_of_memory(cause: str, where: str, sizes: Sizes) -> str:
    shape = [int(size) for found in _SHAPE.findall(cause)[:1] for size in re.findall(r"\d+", found)]
    keys = [key for key, own in sizes.items() if np.isin(shape, [size for size in own if size > 1]).any()]
    if keys:
        keys.sort(key=lambda key: -max(size for size in sizes[key] if size in shape))
    else:  # the batch size, and the widest layers
        keys = [*list(sizes)[:1], *sorted(list(sizes)[1:], key=lambda key: -max(sizes[key]))[:1]]
    remedy = f"lower {' or '.join(keys[:3]) or 'the batch size'}"
    if where == "the GPU":
        remedy += ", or make room with embedding.host_memory=true or more workers"
    return f"{where} has run out of memory: {cause.rstrip('.') or 'an allocation failed'}; {remedy}"
