"""A digest of a model's weights."""

import hashlib

import numpy as np

from recsys.randomness import draw, mix
from recsys.training.step import Step


def weights_digest(step: Step) -> str:
    """Of the bits of every weight. Rows are hashed with their keys and summed, so order and rank do not matter.

    Every rank calls it, and the chief gets it.
    """
    own = {}
    for name in (name for name in step.plan.layout.tables if step.plan.speaks_for(name, step.peers.rank)):
        multipliers = draw(np.uint64(0), np.arange(step.plan.layout.tables[name].width)) | np.uint64(1)
        hashes = (mix(draw(rows.weights.view(np.uint32) @ multipliers, rows.keys)) for rows in step.tables.read(name))
        own[name] = sum(int(chunk.sum()) for chunk in hashes)
    totals, digest = step.peers.share(own), hashlib.sha256()
    for name, values in step.dense_arrays(state=False):
        digest.update(name.encode() + values.tobytes())
    for name in sorted(step.plan.layout.tables):
        digest.update(f"{name}={sum(held.get(name, 0) for held in totals) % 2**64}".encode())
    return digest.hexdigest()
