"""`python -m tests.gpu.mock OVERRIDES` prints what a steady step asks of each of the mock's GPUs."""

import collections
import os
import subprocess
import sys
import tempfile

from recsys import RecsysError
from recsys.composition import compose
from tests.gpu import mock

STEADY = 7


def main(overrides):
    try:
        strategy = compose(overrides).strategy
    except RecsysError as error:
        return f"error: {error}"
    if strategy.kind in ("mirrored", "pipeline"):
        return f"error: the mock counts a process with one whole model, which strategy={strategy.kind} does not have"
    with tempfile.TemporaryDirectory() as folder:
        machine = mock.environment(folder, strategy.workers or 2)
        done = subprocess.run([sys.executable, "-m", "tests.gpu.mock.worker", *overrides], env=os.environ | machine)
        steps = [own[STEADY] for own in mock.read_steps(folder) if STEADY in own]
    for step in steps:
        print(
            f"{len(step.of('launch'))} launches, {len(step.of('collective'))} collectives, {len(step.waits())} waits; "
            f"{step.bytes('to device'):,} bytes to the GPU, {step.bytes('to host'):,} from it, "
            f"{step.bytes('collective', 'all-to-all') / 2**20:.2f} MiB in all-to-alls"
        )
    for step in steps[:1]:
        counts = collections.Counter((call.what, call.detail[:90]) for call in step.calls)
        for (what, detail), count in sorted(counts.items()):
            print(f"{count:4} {what:<11}{detail}")
    return done.returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
