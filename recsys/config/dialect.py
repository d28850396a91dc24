"""How a setting names files, and says how their text is written."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from recsys.config.section import OneOrMore, Text

URL = re.compile(r"[a-z][a-z0-9]+://")


def _delimiter(text: str) -> str:
    """Takes escapes for what is hard to type: \\t, and Hive's Ctrl-A as \\x01, \\001 or \\u0001."""
    if re.fullmatch(r"\\(t|x[0-9A-Fa-f]{2}|[0-7]{3}|u[0-9A-Fa-f]{4})", text):
        text = text.encode().decode("unicode_escape")
    if not 1 <= len(text) <= 8 or set(text) & set('"\n\r\0') or re.search("[\ud800-\udfff]", text):
        raise ValueError(f"data.delimiter must be 1 to 8 characters, and no quote or line break; got {text!r}")
    return text


def _local(path: str) -> str:
    if found := URL.match(path):
        raise ValueError(f"{found[0]} is for input only; results and runs need a path on this machine, got {path}")
    return path


LocalPath = Annotated[Text, AfterValidator(_local)]
Delimiter = Annotated[str, AfterValidator(_delimiter)]
Quotes = Literal[True, False, "backslash"]
Paths = Annotated[tuple[Text, ...], Field(min_length=1), OneOrMore]
