"""The ways in which people write labels."""

import contextlib
import re

_POSITIVE = re.compile(r"1|t|y|yes|pos|positive|click(ed)?")
_NEGATIVE = re.compile(r"0|-1|f|n|no|neg|negative|(no|not|non|un)[ _-]?click(ed)?")
CLICK = ""


def spelling(text: str) -> str:
    """The same for 1, 1.0 and TRUE."""
    with contextlib.suppress(ValueError):
        return repr(float(text) + 0.0).removesuffix(".0")
    return {"true": "1", "false": "0"}.get(text.casefold(), text.casefold())


def meaning(text: str, positive_label: str | None) -> str | None:
    """CLICK, or the spelling of a label that is no click, of which a file may have one. None if it is neither."""
    word = spelling(text)
    if positive_label is not None:
        return CLICK if word == spelling(positive_label) else word
    return CLICK if _POSITIVE.fullmatch(word) else word if _NEGATIVE.fullmatch(word) else None
