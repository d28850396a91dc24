"""Our stack of layers against the products of oneDNN and LIBXSMM, on one core.

Get both with `micromamba create -p libs -c conda-forge onednn libxsmm`. The published figures had oneDNN 3.13 and
LIBXSMM 2.0, whose build needs glibc 2.38. It times forward and backward through layers of 384, 512 and 256 for 2,048
rows. The libraries do only the six products, on operands that are already laid out for them; ours includes packing,
biases and ReLUs. The loop for tiles with few zeros is ours too, since it must add in the skipping loop's order.
"""

import argparse
import collections
import os
import subprocess
import tempfile
from pathlib import Path

from spread import spread
from systems import PEER_ENVIRONMENT

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]


def main() -> None:
    parser = argparse.ArgumentParser("scripts/benchmark libraries", description=__doc__)
    parser.add_argument("prefix", type=Path, help="where both are installed, such as a conda environment")
    parser.add_argument("--rounds", type=int, default=31)
    arguments = parser.parse_args()
    prefix = arguments.prefix.resolve()
    if not all((prefix / "include" / header).exists() for header in ("dnnl.hpp", "libxsmm.h")):
        parser.error(f"{prefix} lacks oneDNN or LIBXSMM; conda-forge has them as onednn and libxsmm")
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "libraries")
        sources = [HERE / "libraries.cc", ROOT / "build/kernels/libcore.a", f"-I{ROOT}/kernels", f"-I{prefix}/include"]
        links = [f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-ldnnl", "-lxsmm", "-fopenmp"]
        subprocess.run([os.environ.get("CXX", "c++"), "-std=c++17", "-O2", *sources, *links, "-o", program], check=True)
        environment = os.environ | PEER_ENVIRONMENT
        lines = subprocess.check_output([program, str(arguments.rounds)], env=environment, text=True).splitlines()
    times = collections.defaultdict(list)
    for name, seconds in (line.split("\t") for line in lines):
        times[name].append(1000 * float(seconds))
    print(f"{'system':<19}{'ms (quartiles)':<32}time over the first's (quartiles)")
    for name, own in times.items():
        ratios = [one / first for one, first in zip(own, next(iter(times.values())), strict=True)]
        print(f"{name:<19}{spread(own, 1):<32}{spread(ratios, 2)}")


if __name__ == "__main__":
    main()
