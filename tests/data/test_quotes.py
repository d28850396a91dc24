"""The parser of delimited text against Python's `csv`, which like format 1 takes escapes outside quotes too."""

import csv
import io
import random
from pathlib import Path

import pytest

from recsys.data.reading.fields import PADDING, BrokenFile, Span, Wanted
from recsys.data.reading.streams import Stream
from recsys.data.reading.text import Dialect, TextFile

NAMES = ("a", "b", "c", "d", "e", "f", "g", "h")


def parsed(text, delimiter=",", backslash=False, max_line_bytes=1000):
    """Returns each row's fields, first line and count of fields, or else the line that is refused."""
    path = Path("t.csv")
    path.write_bytes(text.encode())
    dialect = Dialect(path, Stream(path, max_line_bytes, quotes=True), delimiter, backslash=backslash)
    (chunk,) = TextFile(path, NAMES, dialect, None, False).chunks(Span(), Wanted(NAMES, (), as_format_1=True))
    try:
        return chunk.split().table.drop("open_ended").rows()
    except BrokenFile as error:
        return error.fault.line


def by_csv(text, delimiter, backslash):
    options = {"delimiter": delimiter, "escapechar": "\\" if backslash else None, "skipinitialspace": delimiter != " "}
    reader, rows, line = csv.reader(io.StringIO(text, newline=None), strict=True, **options), [], 0
    try:
        for record in reader:
            fields = [field.strip(PADDING) or None for field in record + [""] * len(NAMES)]
            if any(fields):
                rows.append((*fields[: len(NAMES)], line, len(record)))
            line = reader.line_num
    except csv.Error:
        return line
    return rows


@pytest.mark.parametrize("backslash", [False, True])
@pytest.mark.parametrize("delimiter", ",\t ^")
def test_random_text_gives_the_rows_or_the_refusal_of_csv(delimiter, backslash):
    draw, refused = random.Random(0), 0
    symbols = ["x", "é", "x y", '"', '"', '""', "\\", "\n", "\r\n", f"{delimiter}x", f'{delimiter}"', f'"{delimiter}x']
    symbols += [f'{delimiter} "', f'"{delimiter}"', '"\n"']
    for _ in range(100):
        text = "".join(draw.choices(symbols, k=draw.randrange(12))) + '\nx"\n'
        if delimiter == " " and '"  ' in text:  # spaces after a quote are padding, which `csv` does not know
            continue
        expected = by_csv(text, delimiter, backslash)
        assert parsed(text, delimiter, backslash) == expected, text
        refused += isinstance(expected, int)
    assert 10 < refused < 90


def test_padding_and_a_byte_order_mark_may_stand_around_quotes():
    rows = parsed('x\n\ufeff"a,b"  , "c" \n')
    assert rows[1] == ("a,b", "c", *[None] * 6, 1, 2)


def test_a_field_of_many_lines_is_held_to_the_limit_of_one():
    text = 'x\n"' + "123456789\n" * 3 + '",y\n'
    assert len(parsed(text, max_line_bytes=30)) == 2
    assert parsed(text, max_line_bytes=29) == 1
