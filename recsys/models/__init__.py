"""Blocks, and the models made of them."""

from recsys.data.schema import Feature, Schema
from recsys.models.block import Block, Context
from recsys.models.cross import Cross, VectorCross
from recsys.models.dcn import DCN, DCNv2
from recsys.models.dense_demo import DenseDemo
from recsys.models.dlrm import DLRM, DLRMDCNv2
from recsys.models.dot import DotInteraction
from recsys.models.layers import MLP, BatchNorm, Concatenate, Dense, Dropout
from recsys.models.model import Model

__all__ = [
    "DCN",
    "DLRM",
    "MLP",
    "BatchNorm",
    "Block",
    "Concatenate",
    "Context",
    "Cross",
    "DCNv2",
    "DLRMDCNv2",
    "Dense",
    "DenseDemo",
    "DotInteraction",
    "Dropout",
    "Feature",
    "Model",
    "Schema",
    "VectorCross",
]
