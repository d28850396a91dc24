import pytest

from recsys.runtime.gpus import Gpu
from recsys.runtime.placement import Placement


@pytest.fixture
def gpu():
    """An emulated GPU in this process. There is no such device, so TensorFlow runs its ops on the CPU."""
    place = Placement("/device:CPU:0", "/device:GPU:0", Gpu(0, "emulated", "0", 1 << 30, 9, emulated=True))
    with place.entered():
        yield place
