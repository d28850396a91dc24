"""Users' text made fit to show, before each format escapes it in its own way."""

from collections.abc import Iterable


def visible(text: str) -> str:
    """Spells out line breaks, control characters, direction marks and a file name's undecodable bytes."""
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def shortened(text: str, length: int) -> str:
    """Cuts out the middle, since paths and lists often differ at the end."""
    head = length // 2
    return text if len(text) <= length else f"{text[:head]}…{text[len(text) - (length - head - 1) :]}"


def listed(items: Iterable[object], most: int = 8, separator: str = ", ") -> str:
    texts = list(map(str, items))
    return separator.join(texts[:most]) + (f" and {len(texts) - most} more" if len(texts) > most else "")
