"""Two days of a log with side tables and histories, which between them store every kind of file."""

import re
from pathlib import Path

from recsys.commands.train import train
from tests.events import logs
from tests.toys import command, composed

_MODEL = "model.embedding_dim=4 model.top_hidden=[8] trainer.global_batch_size=50 data.threads=1 data.min_count=9"
_MORE = "+data.features.city.encoding=hash +data.features.city.hash_buckets=5 data.negative_rate=0.9"
DAYS = {
    "day1": (*logs.KEYS, *_MODEL.split(), *_MORE.split(), "run_dir=day1"),
    "day2": ("continue_from=day1", "data.path=next.csv", "run_dir=day2"),
}


def write_inputs():
    logs.write(*logs.made_up(rows=200), files=1)
    later, _, _ = logs.made_up(1, rows=200, items=30)
    logs.write_csv("next.csv", [row | {"time": row["time"] + 10**6} for row in later])


def trained(day):
    return train(composed.__wrapped__(DAYS[day]) if day == "day2" else composed(DAYS[day]))


def scores(day):
    command("predict", run_dir=day, input="next.csv", output="scores.csv")
    return Path("scores.csv").read_bytes()


def kind_of(path):
    """Files that differ only in a number, a hash or their split are of one kind."""
    name = re.sub(r"\.?[0-9a-f]{8,}|\d+", "", str(Path(path).absolute().relative_to(Path.cwd())))
    return re.sub(r"/(valid|test)/", "/train/", name)
