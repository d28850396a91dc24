"""The machine's GPUs, as its driver tells them, and which rank gets which. It needs no TensorFlow."""

import ctypes
import os
from pathlib import Path
from typing import NamedTuple

from recsys.errors import RecsysError, counted
from recsys.runtime.memory import available_memory_bytes

EMULATE_VARIABLE = "RECSYS_EMULATE_GPUS"
_CAPABILITY_MAJOR = 75  # of the driver's CUdevice_attribute


class Gpu(NamedTuple):
    number: int  # among those that CUDA_VISIBLE_DEVICES leaves
    name: str
    identity: str  # the same in every process of the host
    memory_bytes: int
    generation: int  # the major compute capability
    cores: str = ""  # the nearest, as in 0-15,32-47; empty if the system does not say
    emulated: bool = False
    driver_version: int = 0  # 12050 if it runs code of CUDA 12.5


class GpuChoice(NamedTuple):
    gpus: list[Gpu]  # by local rank; empty for a run on CPUs
    why_none: str = ""  # if that may surprise


def find_gpus(driver: str = "libcuda.so.1", devices: Path = Path("/sys/bus/pci/devices")) -> list[Gpu]:
    """Lists the GPUs in TensorFlow's order, which is the driver's and not nvidia-smi's."""
    if count := os.environ.get(EMULATE_VARIABLE):
        if not count.isdecimal():
            raise RecsysError(f"{EMULATE_VARIABLE} must be a number of GPUs, got {count!r}")
        memory = available_memory_bytes()
        return [Gpu(i, "emulated on the CPU", str(i), memory, 9, emulated=True) for i in range(int(count))]
    try:
        cuda = ctypes.CDLL(driver)
    except OSError:
        return []
    found = ctypes.c_int()
    if not hasattr(cuda, "cuDeviceGetUuid_v2"):  # a driver too old for TensorFlow
        return []
    if cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(found)):
        return []
    return [_describe(cuda, number, devices) for number in range(found.value)]


def _describe(cuda: ctypes.CDLL, number: int, devices: Path) -> Gpu:
    device, generation, version, memory = ctypes.c_int(), ctypes.c_int(), ctypes.c_int(), ctypes.c_size_t()
    name, bus, uuid = (ctypes.create_string_buffer(size) for size in (256, 32, 16))
    if error := (
        cuda.cuDeviceGet(ctypes.byref(device), number)
        or cuda.cuDeviceGetName(name, len(name), device)
        or cuda.cuDeviceGetPCIBusId(bus, len(bus), device)
        or cuda.cuDeviceGetUuid_v2(uuid, device)
        or cuda.cuDeviceTotalMem_v2(ctypes.byref(memory), device)
        or cuda.cuDeviceGetAttribute(ctypes.byref(generation), _CAPABILITY_MAJOR, device)
        or cuda.cuDriverGetVersion(ctypes.byref(version))
    ):
        raise RecsysError(
            f"the driver gives error {error} for GPU {number}; see nvidia-smi, or use strategy.device=cpu"
        )
    nearest = devices / bus.value.decode().lower() / "local_cpulist"
    cores = nearest.read_text().strip() if nearest.exists() else ""
    return Gpu(number, name.value.decode(), uuid.raw.hex(), memory.value, generation.value, cores, False, version.value)


def choose_gpus(device: str, ranks: int, scheduled: bool = False) -> GpuChoice:
    """Chooses GPUs for the `ranks` of this host. A scheduler may have shown each of them only its own GPU."""
    if device == "cpu":
        return GpuChoice([])
    gpus = find_gpus()
    if scheduled and len(gpus) == 1 and "CUDA_VISIBLE_DEVICES" in os.environ:
        return GpuChoice(gpus * ranks)
    if len(gpus) >= ranks:
        return GpuChoice(gpus[:ranks])
    lack = f"this host has {counted(len(gpus), 'GPU') if gpus else 'no GPU'} for {counted(ranks, 'rank')}"
    if device == "gpu":
        fewer = f"strategy.workers={len(gpus)}, or " if gpus else ""
        raise RecsysError(f"strategy.device=gpu, but {lack}; set {fewer}strategy.device=cpu to train on CPUs")
    return GpuChoice([], lack if gpus else "")
