"""Finding GPUs, and giving each rank one of them and its cores."""

import os
import subprocess
from pathlib import Path

import pytest

from recsys import RecsysError
from recsys.composition import compose
from recsys.distribute.gpu_peers import require_own_gpus
from recsys.runtime import placement
from recsys.runtime.cores import cores_of
from recsys.runtime.gpus import EMULATE_VARIABLE, Gpu, GpuChoice, choose_gpus, find_gpus
from recsys.runtime.placement import Placement
from tests.toys import train

# The driver's functions as cuda.h declares them, for two GPUs.
DRIVER = """
#include <cstdio>
#include <cstring>
extern "C" {
int cuInit(unsigned flags) { return flags; }
int cuDriverGetVersion(int* version) { *version = 12040; return 0; }
int cuDeviceGetCount(int* count) { *count = 2; return 0; }
int cuDeviceGet(int* device, int number) { *device = 10 + number; return 0; }
int cuDeviceGetName(char* name, int size, int device) { snprintf(name, size, "Card %d", device); return 0; }
int cuDeviceGetPCIBusId(char* bus, int size, int device) { snprintf(bus, size, "0000:%02X:00.0", device); return 0; }
int cuDeviceGetUuid_v2(char* uuid, int device) { memset(uuid, device, 16); return 0; }
int cuDeviceTotalMem_v2(size_t* bytes, int) { *bytes = size_t{80} << 30; return 0; }
int cuDeviceGetAttribute(int* value, int attribute, int) { *value = 9; return attribute != 75; }
}
"""


def card(number, cores=""):
    return Gpu(number, "card", str(number), 1 << 30, 9, cores)


def test_the_driver_and_the_system_describe_each_gpu(tmp_path):
    subprocess.run(
        ["c++", "-shared", "-fPIC", "-x", "c++", "-", "-o", "driver.so"], input=DRIVER, text=True, check=True
    )
    Path("0000:0a:00.0").mkdir()
    Path("0000:0a:00.0/local_cpulist").write_text("0-3,8-11\n")
    assert find_gpus(str(tmp_path / "driver.so"), tmp_path) == [
        Gpu(0, "Card 10", "0a" * 16, 80 << 30, 9, "0-3,8-11", driver_version=12040),
        Gpu(1, "Card 11", "0b" * 16, 80 << 30, 9, "", driver_version=12040),
    ]
    assert find_gpus(str(tmp_path / "absent.so")) == []


def test_auto_takes_gpus_only_if_every_rank_gets_one(monkeypatch):
    assert choose_gpus("auto", 2) == GpuChoice([])
    monkeypatch.setenv(EMULATE_VARIABLE, "3")
    assert [gpu.number for gpu in choose_gpus("auto", 2).gpus] == [0, 1]
    assert choose_gpus("cpu", 2) == GpuChoice([])
    assert choose_gpus("auto", 4) == GpuChoice([], "this host has 3 GPUs for 4 ranks")
    with pytest.raises(RecsysError, match=r"3 GPUs for 4 ranks; set strategy\.workers=3, or strategy\.device=cpu"):
        choose_gpus("gpu", 4)


def test_a_rank_takes_the_one_gpu_that_its_scheduler_shows_it(monkeypatch):
    monkeypatch.setenv(EMULATE_VARIABLE, "1")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5")
    assert choose_gpus("gpu", 8, scheduled=True).gpus[5].number == 0
    assert not choose_gpus("auto", 8).gpus


def test_a_run_that_lacks_gpus_is_refused_before_it_makes_a_folder():
    with pytest.raises(RecsysError, match=r"this host has no GPU for 1 rank; set strategy\.device=cpu"):
        train("strategy.device=gpu", "run_dir=run")
    assert not Path("run").exists()


def test_a_gpu_that_tensorflow_cannot_use_is_named_with_the_remedy():
    (place,) = placement.start("auto", GpuChoice([card(0)]), [0])
    assert place.gpu is None
    assert '".[cuda]"' in place.why_no_gpu
    with pytest.raises(RecsysError, match=r"strategy\.device=gpu, but TensorFlow cannot use"):
        placement.start("gpu", GpuChoice([card(0)]), [0])


@pytest.mark.parametrize(
    ("seats", "message"),
    [(["a 0", "a 1", "a 0"], "ranks 0 and 2 have the same GPU"), (["a 0", None], "rank 1 has no GPU, but others do")],
)
def test_ranks_that_share_a_gpu_or_lack_one_are_refused(seats, message):
    class Peers:
        def share(self, _):
            return seats

    with pytest.raises(RecsysError, match=message):
        require_own_gpus(Placement(gpu=card(0)), Peers())


def test_ranks_share_out_the_cores_nearest_to_their_gpus():
    gpus = [card(0, "4-7"), card(1, "0-3"), card(2, "4-7"), card(3, "100-103")]

    def shares(gpus, divide, wished=()):
        return [cores_of(rank, 4, list(range(8)), wished, gpus, divide) for rank in range(4)]

    everything = list(range(8))
    assert shares(gpus, True) == [[4, 5], [0, 1, 2, 3], [6, 7], everything]
    assert shares(gpus, False) == [[4, 5, 6, 7], [0, 1, 2, 3], [4, 5, 6, 7], everything]
    assert shares([], True) == [[0, 1], [2, 3], [4, 5], [6, 7]]
    assert shares(gpus, True, ["7", "0-1,3", "2", "2"]) == [[7], [0, 1, 3], [2], [2]]
    with pytest.raises(RecsysError, match="may not use core 8"):
        shares(gpus, True, ["7-8"] * 4)
    with pytest.raises(RecsysError, match="has 1 entries, but this host has 4 ranks"):
        shares(gpus, True, ["7"])


@pytest.mark.parametrize("entry", ["'3-1'", "all", "''", "'1,'", "-1"])
def test_a_malformed_list_of_cores_is_refused(entry):
    with pytest.raises(RecsysError, match=r"strategy\.cores takes entries such as"):
        compose([f"strategy.cores=[{entry}]"])


def test_a_run_is_pinned_to_the_cores_it_names(capsys):
    allowed = os.sched_getaffinity(0)
    try:
        train(f"strategy.cores={max(allowed)}", "trainer.max_steps=1")
        assert os.sched_getaffinity(0) == {max(allowed)}
    finally:
        os.sched_setaffinity(0, allowed)
    assert "the CPU, 1 core, with our kernels" in capsys.readouterr().out
