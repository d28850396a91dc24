"""Spares the tests' processes their imports, by forking them from servers that have done those.

While `servers()` is open, Python finds sitecustomize.py on PYTHONPATH. If it was started for one of the programs that
are listed there, it has server.py fork that program, and stands in for it: it passes on signals, and ends as the fork
does. The fork is not its starter's child, so a test of that tie, or of imports, is marked `afresh`.
"""

import contextlib
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from recsys.distribute.launcher import loopback_environment

VARIABLE = "RECSYS_TEST_SERVERS"  # the folder of their sockets; without it every process starts afresh
AFRESH = {VARIABLE: ""}  # for the environment of one command
FOLDER = Path(__file__).resolve().parent
_TRAINING = ["tensorflow", "recsys.cli", "recsys.multirun", "recsys.commands.train", "recsys.training.job", "pandas"]
_TRAINING += ["keras"]  # which any model of the tests' own brings
# What each server imports when it gets its first order.
_IMPORTS = {
    "recsys": _TRAINING,
    "mpi": [*_TRAINING, "horovod.tensorflow"],
    "mlflow": ["recsys.tracking.mlflow_copy", "mlflow.store.tracking.sqlalchemy_store"],
    "tensorflow": ["tensorflow"],
}


@contextlib.contextmanager
def servers():
    """Yields the value for VARIABLE."""
    # The launcher gives its workers these, which a process can take only as it starts.
    environment = os.environ | loopback_environment() | {"PYTHONHASHSEED": "0"}
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        for name, modules in _IMPORTS.items():
            with socket.create_server(f"{folder}/{name}", family=socket.AF_UNIX) as listener:
                server = subprocess.Popen(
                    [sys.executable, "-P", FOLDER / "server.py", *modules],
                    stdin=listener,
                    env=environment,
                    start_new_session=True,
                )
            stack.enter_context(server)
            stack.callback(server.kill)
        yield folder
