"""The stages of preparation, in order: parse, fit, write."""

import dataclasses
import itertools
import re
from collections.abc import Callable
from pathlib import Path

import polars as pl

from recsys.config.sources import CriteoTsv, Table, TextSource
from recsys.data import cache
from recsys.data.cuts import cut_rows
from recsys.data.encoding import FORMAT, Columns, Encoding, Label
from recsys.data.preparing.fitting import fit
from recsys.data.preparing.parsing import Parsed, ParseJob, find_spans, make_piece, parse_span, piece_path
from recsys.data.preparing.pieces import ParsedPiece, into_groups
from recsys.data.preparing.work import WorkQueue, start_work
from recsys.data.preparing.writing import metadata_of, write_splits
from recsys.data.reading.columns import choose_columns, first_chunk, inherit_columns, open_file
from recsys.data.reading.fields import SourceFile, Wanted
from recsys.data.reading.notes import FileErrors, SourceErrors
from recsys.data.schema import Schema
from recsys.errors import RecsysError, counted
from recsys.runtime.memory import format_bytes

_COUNT_BYTES = 14


def build(
    folder: Path,
    paths: dict[str, list[Path]],
    settings: CriteoTsv | Table,
    labels: tuple[Label, ...],
    encoding_in: Path | None,
    say: Callable[[str], None],
) -> cache.Built:
    """With `encoding_in`, that run's encoding is used and nothing is fitted."""
    messages: list[str] = []

    def warn(text: str) -> None:
        messages.append(f"warning: {text}")

    files = {path: open_file(path, settings, warn, labels) for path in dict.fromkeys(itertools.chain(*paths.values()))}
    for split, own in paths.items():  # Spark writes empty parts
        if not (full := [path for path in own if not files[path].is_empty]):
            raise RecsysError(f"{own[0]} holds no rows")
        if len(full) < len(own):
            warn(f"{len(own) - len(full)} of the files hold a header and no rows, such as {min(set(own) - set(full))}")
        paths = paths | {split: full}
    files = {path: file for path, file in files.items() if not file.is_empty}
    if partitioned := [path.parent for path in files if re.fullmatch(r"\w+=.+", path.parent.name)]:
        warn(f"{partitioned[0]} looks like a partition; what the names of folders say is not read as a column")
    inherited = Encoding.read(encoding_in) if encoding_in else None
    if inherited:
        columns = inherit_columns(inherited, settings, labels)
    else:
        columns = choose_columns(
            [*files.values()], [files[path] for path in paths["train"]], settings, messages.append, labels
        )
    for file, name in itertools.product(files.values(), columns.names):
        file.position(name)
    rows, size = _estimate(list(files.values()), columns, settings)
    given = f"{counted(len(files), 'file')} of {format_bytes(sum(path.stat().st_size for path in files))}"
    say(f"Preparing about {rows:,} rows from {given}: {cache.require_disk(folder, size)}")

    with start_work(settings, folder / cache.WORK, say) as queue:
        pieces, parsed = _parse(queue, list(files.values()), columns, settings.max_bad_rows, warn)
        by_split = {split: [pieces[path] for path in own] for split, own in paths.items()}
        cuts, note = cut_rows({s: [sum(p.rows for p in one) for one in own] for s, own in by_split.items()}, settings)
        groups = [group for s, own in by_split.items() for group in into_groups(s, itertools.chain(*own))]
        if inherited:
            longest_bags = [max(lengths) for lengths in zip(*(piece.bag_lengths for piece in parsed), strict=True)]
            encoding = dataclasses.replace(inherited.with_bags(longest_bags), columns=columns)
            encoding = dataclasses.replace(encoding, format=FORMAT) if labels else encoding
        else:
            encoding = fit(queue, settings, columns, parsed, groups, cuts["train"], folder)
        encoding.write(folder, vocabularies_in=encoding_in)
        metadata = metadata_of(encoding.schema, columns)
        # Only now is the longest bag known, to which all others are padded.
        if (exact := metadata.row_bytes * sum(cut.rows for cut in cuts.values())) > 1.5 * size:
            longest = max(encoding.schema.features, key=lambda feature: feature.length)
            say(f"Rows are wider than the first ones: {longest.name} has up to {longest.length:,} ids in a row")
            say(f"Encoding: {cache.require_disk(folder, exact)}")
        digests = write_splits(queue, groups, cuts, encoding, folder)
    return cache.Built(cache.fingerprint(digests, encoding.schema), messages, {"splits": list(cuts), "note": note})


def _estimate(files: list[SourceFile], columns: Columns, settings: TextSource) -> tuple[int, int]:
    """Estimates the rows, and the most bytes on the disk at any time, from the first rows of each kind of file."""
    rows = size = 0.0
    for suffix in {file.path.suffix.lower().rstrip("0123456789") for file in files}:
        alike = [file for file in files if file.path.suffix.lower().rstrip("0123456789") == suffix]
        with first_chunk(alike[0], Wanted.of(columns)) as (fields, share):
            piece, parsed = make_piece(fields, alike[0], columns)
        factor = sum(file.path.stat().st_size for file in alike) / alike[0].path.stat().st_size / share
        kinds = [settings.feature(category.name).encoding for category in columns.categories]
        counted = [piece[f"k{i}"] for i, kind in enumerate(kinds) if kind == "vocabulary"]
        counts = _COUNT_BYTES * sum((keys.explode() if keys.dtype == pl.List else keys).n_unique() for keys in counted)
        shapes = [(None if kind == "raw" else 1, n) for kind, n in zip(kinds, parsed.bag_lengths, strict=True)]
        written = metadata_of(Schema.numbered(len(columns.numbers), [*shapes]), columns).row_bytes * len(piece)
        rows, size = rows + factor * len(piece), size + factor * max(parsed.size + counts, written)
    return round(float(f"{rows:.3g}")), round(size)


def _parse(
    queue: WorkQueue, files: list[SourceFile], columns: Columns, max_bad_rows: int, warn: Callable[[str], None]
) -> tuple[dict[Path, list[ParsedPiece]], list[Parsed]]:
    anywhere = [dataclasses.replace(file, path=file.path.absolute()) for file in files]
    spans = list(queue.run("Dividing", find_spans, anywhere))
    jobs = [
        ParseJob(file, span, columns, max_bad_rows) for file, own in zip(anywhere, spans, strict=True) for span in own
    ]
    sizes = [file.path.stat().st_size // len(own) for file, own in zip(files, spans, strict=True) for _ in own]
    results = enumerate(queue.run("Parsing", parse_span, jobs, sizes))
    source, pieces = SourceErrors(max_bad_rows, columns), {}
    every: list[Parsed] = []
    for file, own in zip(files, spans, strict=True):
        errors, found = FileErrors(file, source), {}
        for job, chunks in itertools.islice(results, len(own)):
            for number, parsed in enumerate(chunks):
                errors.add(parsed.note)
                found[piece_path(queue.folder_of("Parsing", job), number)] = parsed
        keep = errors.finish(warn)
        rows = {path: parsed.note.rows - parsed.note.short_rows * (not keep) for path, parsed in found.items()}
        pieces[file.path] = [ParsedPiece(path, count, found[path].size, keep) for path, count in rows.items()]
        every += found.values()
    source.report(warn)
    return pieces, every
