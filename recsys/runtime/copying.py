"""Rearranging matrices: in stock ops, or with `fused` in one launch of our kernel where the rank has a GPU for it."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf

from recsys.runtime import kernels


class Rectangle(NamedTuple):
    """Some columns of a matrix, from `first_row` on. With `terms` it is the sum of so many, one below the other."""

    matrix: tf.Tensor
    start: int
    width: int
    first_row: int = 0
    terms: int = 1


def assemble(
    bands: Sequence[Sequence[Rectangle]], rows: int, dtype: tf.DType, fused: bool, width: int = 0
) -> tf.Tensor:
    """Returns [bands × rows, width]: each band's pieces side by side, padded to the widest band or to `width`."""
    bands = [_merged(band) for band in bands]
    width = max(width, *(sum(piece.width for piece in band) for band in bands))
    pieces = [piece for band in bands for piece in band]
    matrices = list({id(piece.matrix): piece.matrix for piece in pieces}.values())
    is_whole = len(bands) == len(pieces) == 1 and pieces[0].width == width and matrices[0].shape == [rows, width]
    if is_whole and matrices[0].dtype == dtype:
        return matrices[0]
    if not (copy := fused and kernels.gpu_op("copy")):
        if dtype.is_integer and len(matrices) == 1 and matrices[0].shape[0] == rows:
            return tf.cast(_gathered(matrices[0], bands, width), dtype)
        return tf.concat([_joined(band, rows, width, dtype) for band in bands], axis=0)
    numbers = {id(matrix): number for number, matrix in enumerate(matrices)}
    patches: list[int] = []
    for number, band in enumerate(bands):
        at = number * rows * width
        for piece in band:
            stride = piece.matrix.shape[1]
            source = numbers[id(piece.matrix)], piece.first_row * stride + piece.start, stride
            patches += *source, 0, at, width, rows, piece.width, piece.terms
            at += piece.width
        patches += -1, 0, 0, 0, at, width, rows, width - sum(piece.width for piece in band), 1
    return copy(matrices, Tout=[dtype], shapes=[[len(bands) * rows, width]], patches=patches)[0]


def flatten(tensors: Sequence[tf.Tensor], fused: bool) -> tf.Tensor:
    """Returns the values of tensors of one type, end to end."""
    if not (copy := fused and kernels.gpu_op("copy")):
        return tf.concat([tf.reshape(tensor, [-1]) for tensor in tensors], axis=0)
    starts = _starts([tensor.shape for tensor in tensors])
    patches = [(i, 0, 0, 0, at, 0, 1, end - at, 1) for i, (at, end) in enumerate(itertools.pairwise(starts))]
    return copy(tensors, Tout=[tensors[0].dtype], shapes=[starts[-1:]], patches=[*itertools.chain(*patches)])[0]


def unflatten(flat: tf.Tensor, shapes: Sequence[tf.TensorShape], fused: bool) -> list[tf.Tensor]:
    """Undoes `flatten`."""
    if not (copy := fused and kernels.gpu_op("copy")):
        parts = tf.split(flat, [math.prod(shape) for shape in shapes])
        return [tf.reshape(part, shape) for part, shape in zip(parts, shapes, strict=True)]
    starts = _starts(shapes)
    patches = [(0, at, 0, i, 0, 0, 1, end - at, 1) for i, (at, end) in enumerate(itertools.pairwise(starts))]
    return list(copy([flat], Tout=[flat.dtype] * len(shapes), shapes=shapes, patches=[*itertools.chain(*patches)]))


def _starts(shapes: Sequence[tf.TensorShape]) -> list[int]:
    return list(itertools.accumulate(map(math.prod, shapes), initial=0))


def _merged(band: Sequence[Rectangle]) -> list[Rectangle]:
    merged: list[Rectangle] = []
    for piece in band:
        last = merged[-1] if merged else None
        if last and last.matrix is piece.matrix and last[3:] == piece[3:] and last.start + last.width == piece.start:
            merged[-1] = last._replace(width=last.width + piece.width)
        else:
            merged.append(piece)
    return merged


def _gathered(matrix: tf.Tensor, bands: Sequence[Sequence[Rectangle]], width: int) -> tf.Tensor:
    """Ids come in many narrow pieces, for which one gather is faster than slices."""
    columns = [[piece.start + i for piece in band for i in range(piece.width)] for band in bands]
    chosen = tf.gather(matrix, [own + [0] * (width - len(own)) for own in columns], axis=1)
    return tf.reshape(tf.transpose(chosen, [1, 0, 2]), [-1, width])


def _joined(band: Sequence[Rectangle], rows: int, width: int, dtype: tf.DType) -> tf.Tensor:
    def value(piece: Rectangle) -> tf.Tensor:
        firsts = (piece.first_row + term * rows for term in range(piece.terms))
        terms = [tf.slice(piece.matrix, [first, piece.start], [rows, piece.width]) for first in firsts]
        return tf.add_n([tf.cast(term, dtype) for term in terms])

    spare = width - sum(piece.width for piece in band)
    return tf.concat([*map(value, band), *[tf.zeros([rows, spare], dtype)] * bool(spare)], axis=1)
