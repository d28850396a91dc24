"""A declarative trainer for click-through recommenders.

`train` fits a model to a file or a table, and `load` opens a run to predict, evaluate, rank and explain with. Model
blocks are in `recsys.models`, and tables for a loop of your own in `recsys.embedding`.
"""

from recsys.api import auto, load, train
from recsys.errors import RecsysError

__all__ = ["RecsysError", "auto", "load", "train"]
