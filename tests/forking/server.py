"""`server.py MODULE...` imports these, and forks a program for each order that comes to the socket on its stdin.

It answers with the fork's pid and later with its exit status, and kills a fork whose stand-in has gone. Nothing may
start TensorFlow's runtime or load our kernels here: threads do not survive a fork.
"""

import atexit
import contextlib
import json
import os
import runpy
import select
import signal
import socket
import sys
import threading

from recsys.runtime.memory import import_for_good
from recsys.runtime.signals import ENDINGS, die_with_parent
from recsys.runtime.tf_internals import import_without_keras


def serve(listener):
    """Returns only in a fork: its order, and its stdin, stdout and stderr."""
    forks = {}  # each stand-in's connection, and its fork's pid
    while True:
        ready = select.select([listener, *forks], [], [], 0.02 if forks else None)[0]
        for connection, pid in list(forks.items()):
            if connection in ready:
                os.kill(pid, signal.SIGKILL)
            ended, status = os.waitpid(pid, os.WNOHANG)
            if ended:
                del forks[connection]
                with connection, contextlib.suppress(OSError):
                    connection.sendall(b"%d\n" % os.waitstatus_to_exitcode(status))
        if listener not in ready:
            continue
        connection = listener.accept()[0]
        streams = socket.recv_fds(connection, 1, 3)[1]
        with connection.makefile() as lines:
            order = lines.readline()
        if order.endswith("\n"):  # or else the stand-in was killed
            if not (pid := os.fork()):
                for one in (connection, *forks):
                    one.close()
                return json.loads(order), streams
            forks[connection] = pid
            with contextlib.suppress(OSError):
                connection.sendall(b"%d\n" % pid)
        for stream in streams:
            os.close(stream)


def take_over(order, streams):
    """What a new process would have inherited."""
    die_with_parent()
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    os.chdir(order["folder"])
    os.sched_setaffinity(0, order["cores"])
    inherited = os.environ["PYTHONPATH"].split(os.pathsep)
    os.environ.clear()
    os.environ.update(order["environment"])
    sys.path[: len(inherited)] = os.environ["PYTHONPATH"].split(os.pathsep)
    sys.stdin, sys.stdout, sys.stderr = (
        open(number, mode, closefd=False, errors=old.errors)  # noqa: SIM115
        for number, (mode, old) in enumerate(zip("rww", (sys.stdin, sys.stdout, sys.stderr), strict=True))
    )
    sys.stderr.reconfigure(line_buffering=True)
    if order["arguments"][0] == "-u" or os.environ.get("PYTHONUNBUFFERED"):
        sys.stdout.reconfigure(line_buffering=True)
    if "numpy.random" in sys.modules:  # or else all forks would draw the same numbers
        sys.modules["numpy.random"].seed()
    for number in ENDINGS:
        usual = signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL
        signal.signal(number, signal.SIG_IGN if number in order["ignored"] else usual)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, ENDINGS)


def run(arguments):
    """As `python` does."""
    match arguments:
        case ["-m", module, *rest] | ["-u", "-m", module, *rest]:
            sys.argv = [module, *rest]
            sys.path.insert(0, os.getcwd())  # noqa: PTH109
            if module != "recsys":
                sys.modules.pop(module, None)  # runpy would warn that it runs a second time
            runpy.run_module(module, run_name="__main__", alter_sys=True)
        case ["-c", code]:
            exec(code, {"__name__": "__main__"})
        case ["-P", script, *rest] | [script, *rest]:
            sys.argv = [script, *rest]
            runpy.run_path(script, run_name="__main__")


def exit_status(arguments):
    try:
        run(arguments)
    except SystemExit as end:
        if isinstance(end.code, int | None):
            return end.code or 0
        print(end.code, file=sys.stderr)
        return 1
    except BaseException:
        sys.excepthook(*sys.exc_info())
        return 1
    return 0


def main():
    die_with_parent()
    signal.pthread_sigmask(signal.SIG_BLOCK, ENDINGS)  # a fork takes them once it has its handlers
    listener = socket.socket(fileno=os.dup(0))
    select.select([listener], [], [])
    for module in sys.argv[1:]:
        if module == "tensorflow":
            import_without_keras()
        else:
            import_for_good(module)
    with listener:
        order, streams = serve(listener)
    take_over(order, streams)
    status = exit_status(order["arguments"])
    # Python's own end, but for taking all modules apart.
    threading._shutdown()
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)


if __name__ == "__main__":
    main()
