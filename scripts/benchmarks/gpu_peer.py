"""Times PyTorch on the work that kernels/tests/gpu_benchmark.cc timed, whose report is the one argument.

PyTorch gets all tables in one EmbeddingBag, with the ids already offset, and one sparse Adagrad.
"""

import re
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch

BATCHES, ROUNDS, CALLS = 4, 7, 12
TIMED = re.compile(r"^((lookup|sort|dot's|dot)\b.*?width (\d+)(?:, bags of (\d+))?) +([\d.]+) ", re.MULTILINE)

Call = Callable[[int], object]


@dataclass(frozen=True)
class Sizes:
    tables: int
    rows: int
    samples: int


def milliseconds(call: Call) -> float:
    """Times one call: the median of several rounds, after one that warms up."""
    times = []
    for _ in range(ROUNDS + 1):
        start = time.perf_counter()
        for number in range(CALLS):
            call(number % BATCHES)
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times[1:]) / CALLS


def table_calls(sizes: Sizes, width: int, length: int) -> tuple[Call, Call]:
    """The lookup, and its gradient with the update."""
    uniform = torch.rand(BATCHES, sizes.samples, sizes.tables, length, dtype=torch.float64)
    keys = (sizes.rows**uniform).long() * 2654435761 % sizes.rows
    ids = (keys + sizes.rows * torch.arange(sizes.tables)[:, None]).view(BATCHES, -1, length)
    bag = torch.nn.EmbeddingBag(sizes.tables * sizes.rows, width, mode="sum", sparse=True)
    optimizer = torch.optim.Adagrad(bag.parameters(), lr=0.01, initial_accumulator_value=0.1, eps=1e-8)
    offsets = torch.arange(0, ids[0].numel(), length)

    def look_up(batch: int) -> torch.Tensor:
        return bag(ids[batch].view(-1), offsets)

    vectors = [look_up(batch) for batch in range(BATCHES)]
    gradients = torch.rand_like(vectors[0]) - 0.5

    def update(batch: int) -> None:
        optimizer.zero_grad()
        vectors[batch].backward(gradients, retain_graph=True)
        optimizer.step()

    return look_up, update


def dot_calls(sizes: Sizes, width: int) -> tuple[Call, Call]:
    """The dot interaction in float32, and its gradient. The vectors are already side by side."""
    count = sizes.tables + 1
    inputs = [(torch.rand(sizes.samples, count, width) - 0.5).requires_grad_() for _ in range(BATCHES)]
    rows, columns = torch.tril_indices(count, count, -1)
    pairs = rows * count + columns

    def interact(batch: int) -> torch.Tensor:
        vectors = inputs[batch]
        products = torch.bmm(vectors, vectors.transpose(1, 2)).flatten(1)
        return torch.cat([vectors[:, 0], products.index_select(1, pairs)], dim=1)

    results = [interact(batch) for batch in range(BATCHES)]
    upstream = torch.rand_like(results[0]) - 0.5
    return interact, lambda batch: torch.autograd.grad(results[batch], inputs[batch], upstream, retain_graph=True)


def main(report: str) -> None:
    torch.set_default_device("cuda")
    torch.manual_seed(0)
    torch.sparse.check_sparse_tensor_invariants.disable()
    sizes = Sizes(*map(int, re.findall(r"(\d+) tables of (\d+) rows, batches of (\d+)", report)[0]))
    print(f"{'PyTorch ' + torch.__version__:<44} {'ms':>10} {'over ours':>10}")
    for name, kind, width, length, ours in TIMED.findall(report):
        forward, backward = table_calls(sizes, int(width), int(length)) if length else dot_calls(sizes, int(width))
        theirs = milliseconds(forward if kind in ("lookup", "dot") else backward)
        print(f"{name:<44} {theirs:>10.4f} {theirs / float(ours):>9.1f}x")
        del forward, backward  # or two sets of tables would be held at once


if __name__ == "__main__":
    main(Path(sys.argv[1]).read_text())
