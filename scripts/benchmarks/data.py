"""Times `recsys prepare` on generated Criteo text, and the binary reader on each layout.

It takes about 9 minutes and 21 GB of disk. Preparation is timed from the command to its exit, synced to the disk, on
text of 260 bytes a row. Ids follow Zipf's law over the Terabyte log's table sizes, or with --distinct hardly ever
repeat. The vocabulary is capped at a million ids a feature.

The reader's figure is the median of five shuffled epochs of 8 million one-hot rows from the page cache, in batches of
2,048 and of 55,296. A row costs 28 cache misses in the layouts with a file for each feature, which halves their rate.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
import yaml

from recsys.composition import compose
from recsys.config.options import CONF
from recsys.data.batches import Batches
from recsys.data.sources import open_data
from recsys.data.synthetic import zipf_ranks

SIZES = yaml.safe_load((CONF / "experiment/dlrm_8gpu.yaml").read_text())["expected_data"]["table_sizes"]
ENCODINGS = {
    "hash": ["data.encoding=hash", "data.hash_buckets=10000000"],
    "vocabulary": ["data.encoding=vocabulary", "data.max_vocabulary_size=1000000"],
}
CHUNK_ROWS = 500_000


def write_text(path: Path, rows: int, distinct: bool) -> None:
    """Ids follow Zipf's law over the Terabyte log's table sizes, or with `distinct` hardly ever repeat."""
    random = np.random.RandomState(0)
    digits = np.frombuffer(b"".join(b"%04x" % i for i in range(1 << 16)), np.uint32)
    with path.open("wb") as file:
        for start in range(0, rows, CHUNK_ROWS):
            count = min(CHUNK_ROWS, rows - start)
            columns = [pl.Series(random.random_sample(count) < 0.25).cast(pl.Int8)]
            columns += [pl.Series(random.lognormal(2, 2, count).astype(np.int64) - 1) for _ in range(13)]
            for i, size in enumerate(SIZES):
                ranks = random.randint(2**32, size=count) if distinct else zipf_ranks(random, size, 1, count)
                ids = (ranks + 1 + i) * 0x9E3779B1 % 2**32
                text = np.stack([digits[ids >> 16], digits[ids & 0xFFFF]], axis=1).view("S8")[:, 0]
                columns.append(pl.Series(text).cast(pl.String))
            holed = (one.set(pl.Series(random.random_sample(count) < 0.05), None) for one in columns[1:])
            table = pl.DataFrame({str(i): column for i, column in enumerate([columns[0], *holed])})
            table.write_csv(file, separator="\t", include_header=False)
        os.fsync(file.fileno())


def timed_with_peak(command: list[str]) -> tuple[float, int]:
    """Returns seconds and bytes. A child's peak starts at its parent's size, so a small process stands between."""
    report = "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], check=True, stdout=s.DEVNULL); "
    report += "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
    started = time.perf_counter()
    peak = subprocess.check_output([sys.executable, "-c", report, *command])
    return time.perf_counter() - started, 1024 * int(peak)


def time_preparation(folder: Path, rows: int, distinct: bool) -> None:
    text, cache = folder / "log.tsv", folder / "cache"
    write_text(text, rows, distinct)
    for name, overrides in ENCODINGS.items():
        command = [sys.executable, "-m", "recsys", "prepare", "data=criteo_tsv", f"data.path={text}"]
        seconds, peak = timed_with_peak([*command, f"data.cache_dir={cache}", *overrides])
        print(f"{rows:>12,} rows  {name:<11}{rows / seconds:>10,.0f} rows/s  peak {peak / 2**30:.2f} GiB", flush=True)
        shutil.rmtree(cache)
    text.unlink()


def write_layouts(folder: Path, rows: int) -> dict[str, list[str]]:
    random = np.random.default_rng(0)
    labels, dense = (
        random.integers(2, size=(rows, 1), dtype=np.int32),
        random.integers(999, size=(rows, 13), dtype=np.int32),
    )
    ids, logged = random.integers(SIZES, size=(rows, 26), dtype=np.int32), np.log(dense + 3, dtype=np.float32)
    for name in ("sok", "sok_columns", "torchrec"):
        (folder / name).mkdir()
    for name, values in {"label": labels, "dense": dense, "category": ids}.items():
        values.tofile(folder / f"sok/{name}.bin")
    (folder / "sok/metadata.json").write_text(f'{{"vocab_sizes": {SIZES}}}')
    np.hstack([labels, dense, ids]).tofile(folder / "facebook_dlrm")
    for name, values in {"labels": labels, "dense": logged, "sparse": ids}.items():
        np.save(folder / f"torchrec/train_{name}.npy", values)
    narrow = {f"category_{i}": ids[:, i].astype(np.min_scalar_type(-size - 1)) for i, size in enumerate(SIZES)}
    for name, values in {"label": labels.astype(bool), "dense": logged.astype(np.float16), **narrow}.items():
        values.tofile(folder / f"sok_columns/{name}.bin")
    os.sync()
    names = ("sok", "facebook_dlrm", "torchrec", "sok_columns")
    return {name: [f"data.path={folder / name}", f"data.layout={name}", f"data.table_sizes={SIZES}"] for name in names}


def time_reading(folder: Path, rows: int, rounds: int) -> None:
    """Whole shuffled epochs, as the Trainer gets them, each from a newly opened dataset."""
    layouts, speeds = write_layouts(folder, rows), {}
    for seed in range(rounds):
        for name, overrides in layouts.items():
            for size in (2048, 55296):
                dataset = open_data(compose(["data=binary", *overrides]).data, print).datasets["train"]
                batches, started = Batches(dataset, size, seed), time.perf_counter()
                read = sum(batch.global_rows for batch in batches.stream(0, batches.per_epoch))
                speeds.setdefault((name, size), []).append(read / (time.perf_counter() - started) / 1e6)
    for (name, size), found in speeds.items():
        spread = f"{min(found):.1f} to {max(found):.1f}"
        print(f"{name:<14} batches of {size:>6,}  {statistics.median(found):5.1f}M rows/s ({spread})", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--text-rows", type=int, nargs="*", default=[5_000_000, 50_000_000], help="sizes to prepare")
    parser.add_argument("--distinct", action="store_true", help="ids that hardly ever repeat: the worst case")
    parser.add_argument("--binary-rows", type=int, default=10_000_000, help="0 skips the reader")
    parser.add_argument("--rounds", type=int, default=5, help="of the reader")
    parser.add_argument("--folder", default="outputs", help="where the files go, 420 bytes a row of text")
    options = parser.parse_args()
    Path(options.folder).mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        for rows in options.text_rows:
            time_preparation(Path(folder), rows, options.distinct)
        if options.binary_rows:
            time_reading(Path(folder), options.binary_rows, options.rounds)


if __name__ == "__main__":
    main()
