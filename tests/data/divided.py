"""`python -m tests.data.divided ...` is recsys with small shards. With STALL=NAME it hangs in that task's folder."""

import os
import time
from pathlib import Path

from recsys import cli
from recsys.data.preparing import pieces, tasks
from recsys.data.reading import fields, streams

fields.SPAN_BYTES, streams.CHUNK_CHARACTERS, pieces.RUN_BYTES = 20_000, 8000, 9000
remembered = tasks.Ticket.remembered


def logged(ticket, name, kind, work):
    def work_and_log():
        result, step = work(), f"{ticket.folder.name}/{name}"
        if step == os.environ.get("STALL"):
            Path("stalled").touch()
            time.sleep(600)
        with Path("steps").open("a") as file:
            file.write(step + "\n")
        return result

    return remembered(ticket, name, kind, work_and_log)


if __name__ == "__main__":
    tasks.Ticket.remembered = logged
    cli.main()
