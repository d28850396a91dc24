"""`python -m tests.data.divided ...` is recsys with small shards. With STALL=NAME it hangs in that job's folder."""

import os
import time
from pathlib import Path

from recsys import cli
from recsys.data.preparing import fitting, pieces, work
from recsys.data.reading import fields, streams

fields.SPAN_BYTES, streams.CHUNK_CHARACTERS, pieces.GROUP_BYTES = 20_000, 8000, 9000
fitting.MERGED_TOGETHER = 1
remembered = work.WorkContext.remembered


def logged(context, name, kind, compute):
    def work_and_log():
        result, step = compute(), f"{context.folder.name}/{name}"
        if step == os.environ.get("STALL"):
            Path("stalled").touch()
            time.sleep(600)
        with Path("steps").open("a") as file:
            file.write(step + "\n")
        return result

    return remembered(context, name, kind, work_and_log)


if __name__ == "__main__":
    work.WorkContext.remembered = logged
    cli.main()
