"""Blocks, and the models made of them."""

from recsys.data.schema import Feature, Schema
from recsys.models.attention import TargetAttention
from recsys.models.block import Block, Context
from recsys.models.cross import MatrixCross, MixedCross, VectorCross
from recsys.models.dcn import DCN, DCNv2
from recsys.models.dense_demo import DenseDemo
from recsys.models.dice import Dice
from recsys.models.dlrm import DLRM, DLRMDCNv2
from recsys.models.dot import DotInteraction
from recsys.models.dropout import Dropout
from recsys.models.factorization import FM, DeepFM, FirstOrder, Logistic, PairwiseSum, ScaledVectors
from recsys.models.layers import MLP, Add, Concatenate, Dense
from recsys.models.mlp import MLPModel
from recsys.models.model import Model
from recsys.models.multitask import PLE, MMoE, SharedBottom
from recsys.models.norm import BatchNorm
from recsys.models.sequential import BST, DIN
from recsys.models.transformer import SequenceTransformer

__all__ = [
    "BST",
    "DCN",
    "DIN",
    "DLRM",
    "FM",
    "MLP",
    "PLE",
    "Add",
    "BatchNorm",
    "Block",
    "Concatenate",
    "Context",
    "DCNv2",
    "DLRMDCNv2",
    "DeepFM",
    "Dense",
    "DenseDemo",
    "Dice",
    "DotInteraction",
    "Dropout",
    "Feature",
    "FirstOrder",
    "Logistic",
    "MLPModel",
    "MMoE",
    "MatrixCross",
    "MixedCross",
    "Model",
    "PairwiseSum",
    "ScaledVectors",
    "Schema",
    "SequenceTransformer",
    "SharedBottom",
    "TargetAttention",
    "VectorCross",
]
