"""The typed settings. Nothing here imports TensorFlow or Hydra."""

from recsys.config.optimizer import Adadelta, Adagrad, Adam, Adamax, Ftrl, LazyAdam, RowwiseAdagrad, Sgd

__all__ = ["Adadelta", "Adagrad", "Adam", "Adamax", "Ftrl", "LazyAdam", "RowwiseAdagrad", "Sgd"]
