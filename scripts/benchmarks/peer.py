"""TorchRec's DLRM blocks on FBGEMM's fused CPU tables. It runs in scripts/install-torchrec's environment."""

import os

import numpy as np
import torch
from fbgemm_gpu.split_embedding_configs import EmbOptimType
from fbgemm_gpu.split_table_batched_embeddings_ops_common import EmbeddingLocation
from fbgemm_gpu.split_table_batched_embeddings_ops_training import ComputeDevice, SplitTableBatchedEmbeddingBagsCodegen
from torchrec.models.dlrm import DenseArch, InteractionArch, OverArch
from worker import Measure, Workload, serve


def jagged(workload: Workload, ids: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
    """FBGEMM's indices and offsets, made before any timing. On a CPU it has no unpooled lookup: each id is a bag."""
    if not workload.pooled:
        return torch.from_numpy(ids.ravel().astype(np.int64)), torch.arange(ids.size + 1)
    bags = np.split(ids, np.cumsum(workload.bag_lengths)[:-1], axis=1)
    offsets = np.cumsum([0, *np.repeat(workload.bag_lengths, len(ids))])
    return torch.from_numpy(np.concatenate([bag.ravel() for bag in bags]).astype(np.int64)), torch.from_numpy(offsets)


def create(workload: Workload, system: str) -> dict[str, Measure]:
    torch.set_num_threads(len(os.sched_getaffinity(0)))
    torch.set_flush_denormal(True)  # as TensorFlow does
    sizes = workload.table_sizes if workload.pooled else [max(workload.table_sizes)]
    tables = SplitTableBatchedEmbeddingBagsCodegen(
        [(size, workload.width, EmbeddingLocation.HOST, ComputeDevice.CPU) for size in sizes],
        optimizer=EmbOptimType.EXACT_ADAGRAD,
        learning_rate=workload.lr,
        eps=1e-8,
    )
    top = OverArch(workload.top[0], workload.top[1:])
    bottom = DenseArch(workload.bottom[0], workload.bottom[1:]) if workload.bottom else torch.nn.Identity()
    interaction = InteractionArch(len(sizes))
    optimizer = torch.optim.Adagrad([*top.parameters(), *bottom.parameters()], workload.lr, eps=1e-8, fused=True)
    batches = [(torch.from_numpy(y), torch.from_numpy(x), jagged(workload, ids)) for y, x, ids in workload.batches()]
    gradients = torch.randn_like(tables(*batches[0][2])) * 1e-4

    def loss(labels: torch.Tensor, dense: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
        with torch.autocast("cpu", torch.bfloat16, enabled=workload.bfloat16):
            if workload.pooled:
                x = interaction(bottom(dense), x.view(len(labels), len(sizes), workload.width))
            return torch.nn.functional.binary_cross_entropy_with_logits(top(x).squeeze(1), labels)

    dense_part = torch.compile(loss) if system == "torchrec_compiled" else loss

    def step(number: int) -> None:
        labels, dense, ids = batches[number % len(batches)]
        optimizer.zero_grad()
        dense_part(labels, dense, tables(*ids).view(len(labels), -1)).backward()
        optimizer.step()

    def embeddings(number: int) -> None:
        tables(*batches[number % len(batches)][2]).backward(gradients)

    return {"step": step, "embeddings": embeddings}


if __name__ == "__main__":
    serve(create)
