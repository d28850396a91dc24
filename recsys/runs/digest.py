"""A digest of a model's weights."""

import hashlib

import numpy as np

from recsys.randomness import draw, mix
from recsys.runs.state import ModelState


def weights_digest(state: ModelState) -> str:
    """Hashes every weight. Rows are hashed with their keys and summed, so order and rank do not matter.

    Every rank calls it, and the chief gets it.
    """
    own = {}
    for name in (name for name in state.plan.layout.tables if state.plan.is_primary(name, state.peers.rank)):
        multipliers = draw(np.uint64(0), np.arange(state.plan.layout.tables[name].width)) | np.uint64(1)
        hashes = (mix(draw(rows.weights.view(np.uint32) @ multipliers, rows.keys)) for rows in state.tables.read(name))
        own[name] = sum(int(chunk.sum()) for chunk in hashes)
    totals, digest = state.peers.share(own), hashlib.sha256()
    for name, values in state.dense_arrays(optimizer=False):
        digest.update(name.encode() + values.tobytes())
    for name in sorted(state.plan.layout.tables):
        digest.update(f"{name}={sum(held.get(name, 0) for held in totals) % 2**64}".encode())
    return digest.hexdigest()
