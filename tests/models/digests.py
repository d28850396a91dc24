"""Prints a digest of each fused block's result and gradients, for comparing processes."""

import hashlib

import numpy as np
import tensorflow as tf

from recsys.models import MLP, Context, Dense, DotInteraction, MatrixCross, SelfAttention, TargetAttention

random = np.random.default_rng(0)
for width in (4, 7, 13, 70):
    for block, shapes in [
        (TargetAttention([21]), [(11, width), (11,), (width,)]),
        (DotInteraction(width), [(width,), (7 * width,)]),
        (MLP([width + 1, 131], 0.1, True), [(width,)]),
        (MatrixCross(2, 5), [(width,)]),
        (Dense(1), [(width,)]),
        (SelfAttention(5, 3 * width, 3, 0.2), [(5 * width,)]),
    ]:
        inputs = [tf.constant(random.normal(size=(150, *shape)), tf.float32) for shape in shapes]
        inputs[1:] = [tf.ones([150, 11]), inputs[2]] if len(inputs) == 3 else inputs[1:]
        context = Context(True, tf.constant(3, tf.int64), 0, tf.ones([150]), list, False)
        block(*inputs, context=context)  # which builds it, layer by layer
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            result = block(*inputs, context=context)
        sources = [inputs[0], *(one for one in block.variables().values() if one.trainable)]
        found = [result, *tape.gradient(result, sources, tf.sin(result))]
        print(type(block).__name__, width, hashlib.sha256(b"".join(one.numpy().tobytes() for one in found)).hexdigest())
