"""`strategy=mirrored`: one process, in which each rank is a thread with a logical device of its own."""

import tensorflow as tf

from recsys.distribute.collectives import CollectiveCommunicator
from recsys.distribute.communicator import Communicator


def create_devices(size: int) -> list[str]:
    """By rank."""
    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * size)
    return [device.name for device in tf.config.list_logical_devices("CPU")]


def connect(rank: int, devices: list[str]) -> Communicator:
    return CollectiveCommunicator(rank, len(devices), devices[rank])
