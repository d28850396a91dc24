"""DIN in PyTorch, in scripts/install-torchrec's environment. It times a number of steps for each line of its input."""

import os
import sys
import time

import numpy as np
import torch
from torch import nn


class Dice(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm, self.alpha = nn.BatchNorm1d(width, eps=1e-8, affine=False), nn.Parameter(torch.zeros(width))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x * (self.alpha + (1 - self.alpha) * torch.sigmoid(self.norm(x)))


class DIN(nn.Module):
    """With `folded`, the attention's first layer never joins its four inputs, as ours does not."""

    def __init__(self, sizes: list[int], numbers: int, width: int, hidden: int, top: list[int], folded: bool) -> None:
        super().__init__()
        self.folded = folded
        self.tables = nn.ModuleList(nn.Embedding(size, width, sparse=True) for size in sizes)
        self.first, self.rest = nn.Linear(4 * width, hidden), nn.Sequential(Dice(hidden), nn.Linear(hidden, 1))
        widths = [(len(sizes) + 1) * width + numbers, *top]
        layers = (layer for a, b in zip(widths, top, strict=False) for layer in (nn.Linear(a, b), Dice(b)))
        self.top = nn.Sequential(*layers, nn.Linear(top[-1], 1))

    def forward(self, ids: torch.Tensor, history: torch.Tensor, dense: torch.Tensor) -> torch.Tensor:
        vectors = [table(column) for table, column in zip(self.tables, ids.T, strict=True)]
        query, keys, mask = vectors[1], self.tables[1](history.clamp(min=0)), history >= 0
        if self.folded:
            of_query, of_key, of_difference, of_product = self.first.weight.T.chunk(4)
            x = keys @ (of_key - of_difference + query[:, :, None] * of_product)
            x = x + (query @ (of_query + of_difference) + self.first.bias)[:, None]
        else:
            query = query[:, None].expand_as(keys)
            x = self.first(torch.cat([query, keys, query - keys, query * keys], dim=2))
        weights = self.rest(x.flatten(0, 1)).view_as(mask) * mask
        return self.top(torch.cat([*vectors, (weights[:, None] @ keys)[:, 0], dense], dim=1))[:, 0]


def main() -> None:
    torch.set_num_threads(len(os.sched_getaffinity(0)))
    torch.set_flush_denormal(True)  # as TensorFlow does
    torch.sparse.check_sparse_tensor_invariants.disable()
    given = dict(np.load(sys.argv[1]))
    batches = list(zip(*(torch.from_numpy(given[name]) for name in ("labels", "ids", "history", "dense")), strict=True))
    shape = given["sizes"].tolist(), given["dense"].shape[2], int(given["width"]), int(given["hidden"])
    models = {name: DIN(*shape, given["top"].tolist(), name == "folded") for name in ("joined", "folded")}
    optimizers = {name: torch.optim.Adagrad(model.parameters(), 0.01) for name, model in models.items()}
    for line in sys.stdin:
        (name, steps), started = line.split(), time.perf_counter()
        for step in range(int(steps)):
            labels, *inputs = batches[step % len(batches)]
            optimizers[name].zero_grad()
            nn.functional.binary_cross_entropy_with_logits(models[name](*inputs), labels).backward()
            optimizers[name].step()
        print(time.perf_counter() - started, flush=True)


if __name__ == "__main__":
    main()
