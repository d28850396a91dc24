"""Output whose reader has gone, as after `| head`."""

import os
import select

_dropped: set[int] = set()


def is_unread(descriptor: int) -> bool:
    """Whether it is a pipe that nobody reads any more."""
    poll = select.poll()
    poll.register(descriptor, 0)
    return descriptor in _dropped or any(event & select.POLLERR for _, event in poll.poll(0))


def drop_unread() -> bool:
    """Sends what is yet to be written to such a stdout or stderr nowhere. Returns whether there is one."""
    for descriptor in filter(is_unread, {1, 2} - _dropped):
        _dropped.add(descriptor)
        os.dup2(nowhere := os.open(os.devnull, os.O_WRONLY), descriptor)
        os.close(nowhere)
    return bool(_dropped)
