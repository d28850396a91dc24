"""A step of `mmoe`, with 8 experts and 3 tasks on the generated log, against its matrix products alone.

Experts are 256 and 128 wide and towers 64, on 2,048 rows of 39 features. The step includes the input and the tables.
The products are those of the experts, gates and towers, in TensorFlow; the gates' weighted sums count as overhead.
"""

import argparse
import tempfile

from epoch import floor, seconds
from spread import spread

from recsys.composition import compose
from recsys.data.sources import open_data
from recsys.distribute.single import SingleCommunicator
from recsys.runs.folder import RunFolder
from recsys.tracking.terminal import Terminal
from recsys.training.job import Job

_WORKLOAD = (
    "model=mmoe data.rows=65536 data.valid_rows=64 data.test_rows=0 trainer.global_batch_size=2048 "
    "+tasks.click.label=click +tasks.like.label=like +tasks.watch.label=watch +tasks.watch.kind=regression"
)


def main() -> None:
    parser = argparse.ArgumentParser("scripts/benchmark mmoe", description=__doc__)
    parser.add_argument("overrides", nargs="*", help="such as model.expert_hidden=[512,256]")
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--steps", type=int, default=8)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        settings = compose([*_WORKLOAD.split(), f"data.cache_dir={folder}/cache", *arguments.overrides])
        data, size = open_data(settings.data, print, None, settings.tasks), settings.trainer.global_batch_size
        job = Job(settings, data, RunFolder(f"{folder}/run"), Terminal(quiet=True), SingleCommunicator())
        job.begin()
        layers = []
        for shape in (list(one.shape) for name, one in job.stepper.state.variables.items() if name.endswith("kernel")):
            layers += [shape[1:]] * shape[0] if len(shape) == 3 else [shape]
        products = floor(layers, arguments.steps * size, size, training=True)
        rounds = [
            (seconds(lambda: job.loop.train(arguments.steps)), seconds(products)) for _ in range(arguments.rounds + 1)
        ][1:]
    print("step, ms           ", spread([1000 * ours / arguments.steps for ours, _ in rounds], 1))
    print("products alone, ms ", spread([1000 * bare / arguments.steps for _, bare in rounds], 1))
    print("ratio              ", spread([ours / bare for ours, bare in rounds], 2))


if __name__ == "__main__":
    main()
