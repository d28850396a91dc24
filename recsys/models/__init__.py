"""Blocks, and the models made of them."""

from recsys.data.schema import Feature, Schema
from recsys.models.attention import TargetAttention
from recsys.models.autoint import AutoInt
from recsys.models.block import Block, Context
from recsys.models.cross import MatrixCross, MixedCross, VectorCross
from recsys.models.dcn import DCN, DCNv2
from recsys.models.dense_demo import DenseDemo
from recsys.models.dice import Dice
from recsys.models.dlrm import DLRM, DLRMDCNv2
from recsys.models.dot import DotInteraction
from recsys.models.dropout import Dropout
from recsys.models.factorization import FM, DeepFM, FirstOrder, Logistic, PairwiseSum, ScaledVectors
from recsys.models.finalmlp import FinalMLP
from recsys.models.finalnet import FinalNet
from recsys.models.layers import MLP, Add, Concatenate, Dense
from recsys.models.masknet import MaskBlock, MaskNet
from recsys.models.mlp import MLPModel
from recsys.models.model import Model
from recsys.models.multitask import PLE, MMoE, SharedBottom
from recsys.models.norm import BatchNorm, LayerNorm
from recsys.models.self_attention import SelfAttention
from recsys.models.sequential import BST, DIN
from recsys.models.transformer import SequenceTransformer
from recsys.models.xdeepfm import CompressedInteraction, XDeepFM

__all__ = [
    "BST",
    "DCN",
    "DIN",
    "DLRM",
    "FM",
    "MLP",
    "PLE",
    "Add",
    "AutoInt",
    "BatchNorm",
    "Block",
    "CompressedInteraction",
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
    "FinalMLP",
    "FinalNet",
    "FirstOrder",
    "LayerNorm",
    "Logistic",
    "MLPModel",
    "MMoE",
    "MaskBlock",
    "MaskNet",
    "MatrixCross",
    "MixedCross",
    "Model",
    "PairwiseSum",
    "ScaledVectors",
    "Schema",
    "SelfAttention",
    "SequenceTransformer",
    "SharedBottom",
    "TargetAttention",
    "VectorCross",
    "XDeepFM",
]
