"""Python imports this as it starts. It stands in for a fork of server.py, or else lets the start go on."""

import os
import sys


def server_for(arguments):
    if os.environ.get("PYTHONHASHSEED", "0") != "0" or "PYTHONPROFILEIMPORTTIME" in os.environ:
        return None  # only a new interpreter heeds these
    match arguments:
        case ["-m", "recsys", *_] | ["-u", "-m", "recsys.sweeps.trial"]:
            return "recsys"
        case ["-m", module, *_] if module == "recsys.training.workers" or module.startswith("tests.distribute."):
            return "mpi" if "OMPI_COMM_WORLD_RANK" in os.environ else "recsys"
        case ["-c", code] if "recsys.tracking.mlflow_copy" in code:
            return "mlflow"
        case ["-P", script, *_] if script.endswith("recsys/serving/standalone.py"):
            return "tensorflow"
        case [script, *_] if script.endswith("/bin/recsys"):
            return "recsys"
    return None


def stand_in(address):
    import contextlib
    import json
    import signal
    import socket

    endings = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}
    ignored = [number for number in endings if signal.getsignal(number) == signal.SIG_IGN]
    signal.pthread_sigmask(signal.SIG_BLOCK, endings)  # until there is a process to pass them to
    order = {
        "arguments": sys.orig_argv[1:],
        "environment": dict(os.environ),
        "folder": os.getcwd(),  # noqa: PTH109 (pathlib is slow to import)
        "cores": list(os.sched_getaffinity(0)),
        "ignored": ignored,
    }
    server = socket.socket(socket.AF_UNIX)
    server.connect(address)
    socket.send_fds(server, [b"."], [0, 1, 2])
    server.sendall(json.dumps(order).encode() + b"\n")
    answers = server.makefile()
    pid = int(answers.readline())

    def pass_on(number, _):
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)

    for number in endings:
        signal.signal(number, pass_on)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, endings)
    if (code := int(answers.readline())) < 0:
        if -code != signal.SIGKILL:
            signal.signal(-code, signal.SIG_DFL)
        signal.raise_signal(-code)
    os._exit(code)


if (folder := os.environ.get("RECSYS_TEST_SERVERS")) and (name := server_for(sys.orig_argv[1:])):
    try:
        stand_in(f"{folder}/{name}")
    except Exception as error:  # Python would carry on, and run the program a second time
        print(f"the fork server {name} failed: {error!r}", file=sys.stderr, flush=True)
        os._exit(70)
