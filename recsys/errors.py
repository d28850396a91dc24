"""The error that the user can mend, and pieces of messages."""

import contextlib
import difflib
from collections.abc import Iterable, Iterator


class RecsysError(Exception):
    """Says in one line where, what and what to do. The command line prints it without a traceback."""


class PeerError(RecsysError):
    """Another rank is to blame, and the message names it."""


@contextlib.contextmanager
def as_users_error() -> Iterator[None]:
    """Turns the ValueError of a schema's check, run late because it needs the data, into a user's error."""
    try:
        yield
    except ValueError as error:
        raise RecsysError(str(error)) from None


def did_you_mean(word: str, known: Iterable[str], prefix: str = "") -> str:
    """Returns the end of a message about an unknown name: the nearest known one, or all of them."""
    names = sorted(known)
    nearest = difflib.get_close_matches(word, names, n=1)
    if nearest:
        return f"; did you mean {prefix}{nearest[0]}?"
    return f"; choose from {', '.join(names)}" if names else ""


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
