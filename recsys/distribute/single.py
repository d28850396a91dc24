"""`strategy=single`: one rank, with nobody to talk to."""

import tensorflow as tf

from recsys.distribute.communicator import Communicator


class SingleCommunicator(Communicator):
    def __init__(self) -> None:
        super().__init__(rank=0, size=1)

    def _alone(self, tensor: tf.Tensor) -> tf.Tensor:
        return tensor

    _all_reduce = _all_gather = _all_to_all = _alone
