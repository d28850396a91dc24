"""A text file as chunks of whole records, and the places where it can be cut."""

import io
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from recsys.data.reading import fields
from recsys.data.reading.fields import BrokenFile, Span

CHUNK_CHARACTERS = 16 << 20
_PACKED_STEP = 1 << 15
_CODECS = {".gz": "gzip", ".zst": "zstd", ".zstd": "zstd", ".bz2": "bz2"}


@dataclass(frozen=True)
class Stream:
    """With `quotes`, a record may go on past a line break, so a cut needs an even number of quotes before it."""

    path: Path  # absolute, since a Dask worker may run in another folder
    max_line_bytes: int
    quotes: bool

    @property
    def _codec(self) -> str | None:
        return _CODECS.get(self.path.suffix.lower())

    def spans(self) -> list[Span]:
        size, cuts, inside = self.path.stat().st_size, [0], 0
        with self.path.open("rb") as file:
            while not self._codec and size - file.tell() > fields.SPAN_BYTES:
                if self.quotes:
                    inside += file.read(fields.SPAN_BYTES).count(b'"')
                else:
                    file.seek(fields.SPAN_BYTES, io.SEEK_CUR)
                last = file.tell() + self.max_line_bytes
                while file.tell() < last and (line := file.readline(self.max_line_bytes)):
                    inside += self.quotes and line.count(b'"')
                    if inside % 2 == 0 and line.endswith(b"\n") and file.tell() < size:
                        cuts.append(file.tell())
                        break
        return (
            [Span(start, stop) for start, stop in zip(cuts, [*cuts[1:], size], strict=True)] if cuts[1:] else [Span()]
        )

    def texts(self, span: Span, skip_lines: int = 0, characters: int | None = None) -> Iterator[tuple[str, float]]:
        """Yields whole records, and the share of the span that is read. Bytes that are not UTF-8 become surrogates."""
        size = (span.stop or self.path.stat().st_size) - span.start
        characters = characters or CHUNK_CHARACTERS
        # Small reads of packed data keep what lies before any damage, and so the number of its line.
        step = min(characters, _PACKED_STEP) if self._codec else characters
        with pa.OSFile(str(self.path)) as file:
            file.seek(span.start)
            raw = pa.BufferReader(file.read_buffer(size)) if span.stop else file
            stream = pa.CompressedInputStream(raw, self._codec) if self._codec else raw
            reader = io.TextIOWrapper(stream, "utf-8-sig", "surrogateescape")
            parts: list[str] = []
            try:
                for _ in range(skip_lines):
                    reader.readline()
                while True:
                    parts.clear()
                    while len(parts) < characters // step and (part := reader.read(step)):
                        parts.append(part)
                    if not (text := "".join(parts)):
                        return
                    yield text + self._rest_of_record(reader, text), raw.tell() / size
            except OSError as error:
                if not self._codec or error.errno:
                    raise
                what = f"the {self._codec} data is cut off or damaged, here or soon after ({error}); fetch it again"
                raise BrokenFile(sum(part.count("\n") for part in parts), what) from None

    def _rest_of_record(self, reader: io.TextIOWrapper, text: str) -> str:
        rest = reader.readline(self.max_line_bytes + 1)
        inside = self.quotes and text.count('"') + rest.count('"')
        while inside % 2 and len(rest) <= self.max_line_bytes and (line := reader.readline(self.max_line_bytes + 1)):
            rest += line
            inside += line.count('"')
        return rest
