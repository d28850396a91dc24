"""Times PyTorch on the work that kernels/tests/gpu_benchmark.cc timed, whose report is the one argument.

PyTorch gets all tables in one EmbeddingBag, with the ids already offset, and one sparse Adagrad.
"""

import re
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch

BATCHES, ROUNDS, CALLS = 4, 7, 12
TABLES = re.compile(r"(\d+) tables of (\d+) rows, width (\d+), batches of (\d+), bags of (\d+)")
VECTORS = re.compile(r"(\d+) vectors of width (\d+), batches of (\d+)")
TIMED = re.compile(r"  (.+?) +([\d.]+) +\d+ +\d+%")

Call = Callable[[int], object]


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


def table_calls(tables: int, rows: int, width: int, samples: int, length: int) -> tuple[Call, Call]:
    """The lookup, and its gradient with the update."""
    uniform = torch.rand(BATCHES, samples, tables, length, dtype=torch.float64)
    keys = (rows**uniform).long() * 2654435761 % rows
    ids = (keys + rows * torch.arange(tables)[:, None]).view(BATCHES, -1, length)
    bag = torch.nn.EmbeddingBag(tables * rows, width, mode="sum", sparse=True)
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


def dot_calls(count: int, width: int, samples: int) -> tuple[Call, Call]:
    """The dot interaction in float32, and its gradient. The vectors are already side by side."""
    inputs = [(torch.rand(samples, count, width) - 0.5).requires_grad_() for _ in range(BATCHES)]
    rows, columns = torch.tril_indices(count, count, -1)
    pairs = rows * count + columns

    def interact(batch: int) -> torch.Tensor:
        vectors = inputs[batch]
        products = torch.bmm(vectors, vectors.transpose(1, 2)).flatten(1)
        return torch.cat([vectors[:, 0], products.index_select(1, pairs)], dim=1)

    results = [interact(batch) for batch in range(BATCHES)]
    upstream = torch.rand_like(results[0]) - 0.5
    return interact, lambda batch: torch.autograd.grad(results[batch], inputs[batch], upstream, retain_graph=True)


def main(report: list[str]) -> None:
    """The first two lines under a heading are the forward and the backward work."""
    torch.set_default_device("cuda")
    torch.manual_seed(0)
    torch.sparse.check_sparse_tensor_invariants.disable()
    print(f"{'PyTorch ' + torch.__version__:<32} {'ms':>10} {'over ours':>10}")
    for number, heading in enumerate(report):
        if sizes := TABLES.fullmatch(heading) or VECTORS.fullmatch(heading):
            print(heading)
            calls = table_calls if sizes.re is TABLES else dot_calls
            times = [milliseconds(call) for call in calls(*map(int, sizes.groups()))]
            for (name, ours), theirs in zip(TIMED.findall("\n".join(report[number:]))[:2], times, strict=True):
                print(f"  {name:<30} {theirs:>10.4f} {theirs / float(ours):>9.1f}x")


if __name__ == "__main__":
    main(Path(sys.argv[1]).read_text().splitlines())
