"""The stages of preparation, in order: parse, assemble, fit, write."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Sequence
from pathlib import Path

import polars as pl

from recsys.config.sources import CriteoTsv, Table, TextSource
from recsys.data import cache
from recsys.data.carried import Carried
from recsys.data.choosing.columns import choose_columns, inherit_columns
from recsys.data.columns import Columns, Label
from recsys.data.cuts import cut_rows
from recsys.data.encoding import FORMAT, Encoding
from recsys.data.events.parts import ColumnPart, with_needs
from recsys.data.preparing.assembling import Assembled, ParsedFiles, assemble
from recsys.data.preparing.dating import day_of
from recsys.data.preparing.fitting import fit, grow
from recsys.data.preparing.parsing import Parsed, ParseJob, find_spans, make_piece, parse_span, piece_path
from recsys.data.preparing.pieces import ParsedPiece, into_groups
from recsys.data.preparing.work import WorkQueue, start_work
from recsys.data.preparing.writing import metadata_of, write_splits
from recsys.data.progress import warning_to
from recsys.data.reading.derived import partitions_of
from recsys.data.reading.fields import SourceFile, Wanted
from recsys.data.reading.notes import FileErrors, SourceErrors
from recsys.data.reading.opening import first_chunk, open_file
from recsys.data.reading.side_files import open_side
from recsys.data.schema import Schema, is_worth_jagged
from recsys.data.time_cuts import cut_by_time, given_starts
from recsys.errors import RecsysError, counted
from recsys.runtime.memory import format_bytes

_COUNT_BYTES = 12
_COPIES = 3  # of a log that is assembled: the engine's input, what it spills and its output


def build(
    folder: Path,
    paths: dict[str, list[Path]],
    side_paths: dict[str, list[Path]],
    settings: CriteoTsv | Table,
    labels: tuple[Label, ...],
    encoding_in: Path | None,
    carried: Carried | None,
    say: Callable[[str], None],
) -> cache.Built:
    """With `encoding_in`, that run's encoding is used. Nothing is fitted, but what is `carried` over grows."""
    messages: list[str] = []
    warn = warning_to(messages.append)
    table = settings if isinstance(settings, Table) else None
    by_split = _open_splits(paths, settings, labels, warn)
    files = list({file.path: file for own in by_split.values() for file in own}.values())
    sides = {name: open_side(name, own, table, warn) for name, own in side_paths.items() if table}
    inherited = Encoding.read(encoding_in) if encoding_in else None
    if inherited:
        columns = inherit_columns(inherited, settings, labels)
    else:
        columns = choose_columns(files, by_split["train"], settings, messages.append, labels, sides)
    whole, by_time = with_needs(columns), bool(table and table.splits_by_time)
    # A side table that is taken as it was stored has no file.
    of_sides = [(sides.get(one.name, []), ColumnPart.of_side(whole, one)) for one in columns.joins]
    sources = [(files, ColumnPart.of_log(whole)), *of_sides]
    for own, part in sources:
        for file, name in itertools.product(own, part.columns.names):
            file.position(name)
    if table:
        _check_events(table, whole, by_split, warn)
    is_assembled = by_time or bool(columns.joins or columns.histories)
    rows, size = _estimate(files, sources[0][1].columns, settings)
    size *= _COPIES if is_assembled else 1
    given = f"{counted(len(files), 'file')} of {format_bytes(sum(file.path.stat().st_size for file in files))}"
    say(f"Preparing about {rows:,} rows from {given}: {cache.require_disk(folder, size)}")

    with start_work(settings, folder / cache.WORK, say) as queue:
        pieces, parsed = _parse(queue, "", files, sources[0][1].columns, settings.max_bad_rows, warn)
        log = {
            split: ParsedFiles(own, [one for file in own for one in pieces[file.path]])
            for split, own in by_split.items()
        }
        done = Assembled({split: source.pieces for split, source in log.items()}, parsed, {})
        day = day_of(log, columns, table)
        if is_assembled:
            parsed_sides = []
            for number, (own, part) in enumerate(of_sides, 1):
                found, _ = _parse(queue, f" side table {number}", own, part.columns, settings.max_bad_rows, warn)
                parsed_sides.append(ParsedFiles(own, [*itertools.chain(*found.values())]))
            done = assemble(queue, whole, log, parsed_sides, by_time, folder, day, carried, messages.append)
        file_rows = {s: [sum(one.rows for one in pieces[file.path]) for file in own] for s, own in by_split.items()}
        if table and columns.time and done.times is not None:
            cuts, note = cut_by_time(done.times, {s: sum(own) for s, own in file_rows.items()}, table, columns.time)
        else:
            cuts, note = cut_rows(file_rows, settings)
        groups = [group for split, own in done.pieces.items() for group in into_groups(split, own)]
        if inherited:
            longest_bags = [max(lengths) for lengths in zip(*(one.bag_lengths for one in done.parsed), strict=True)]
            pad = not table or table.pad_bags or inherited.format == 1
            encoding = dataclasses.replace(inherited.with_bags(longest_bags, pad), columns=columns)
            encoding = dataclasses.replace(encoding, format=FORMAT) if labels else encoding
        else:
            encoding = fit(queue, settings, columns, done.parsed, groups, cuts["train"], folder)
        if carried:
            encoding = grow(queue, settings, encoding, groups, cuts["train"], folder, carried.folder, warn)
        encoding.write(folder, vocabularies_in=None if carried else encoding_in)
        # Only now is it known what the side tables add, and to what length bags are padded.
        exact = metadata_of(encoding.schema, columns).row_bytes * sum(cut.rows for cut in cuts.values())
        if exact > 1.5 * size:
            longest = max(encoding.schema.features, key=lambda feature: feature.length * (not feature.jagged))
            if longest.length > 1 and not longest.jagged:
                say(f"Rows are wider than the first ones: {longest.name} has up to {longest.length:,} ids in a row")
            say(f"Encoding: {cache.require_disk(folder, exact)}")
        digests = write_splits(queue, groups, cuts, encoding, folder, done.histories)
    facts = {"splits": list(cuts), "note": note, "day": day.model_dump()}
    return cache.Built(cache.fingerprint(digests, encoding.schema), messages, facts)


def _open_splits(
    paths: dict[str, list[Path]], settings: TextSource, labels: Sequence[Label], warn: Callable[[str], None]
) -> dict[str, list[SourceFile]]:
    """Leaves out files without rows, which Spark writes."""
    files = {path: open_file(path, settings, warn, labels) for path in dict.fromkeys(itertools.chain(*paths.values()))}
    for own in paths.values():
        if len(empty := [path for path in own if files[path].is_empty]) == len(own):
            raise RecsysError(f"{own[0]} holds no rows")
        if empty:
            warn(f"{len(empty)} of the files hold a header and no rows, such as {min(empty)}")
    return {split: [files[path] for path in own if not files[path].is_empty] for split, own in paths.items()}


def _check_events(
    settings: Table, whole: Columns, files: dict[str, list[SourceFile]], warn: Callable[[str], None]
) -> None:
    first, known = files["train"][0], {name.casefold() for name in (*whole.names, *settings.ignore)}
    partitions = [partitions_of(file.path) for file in files["train"]]
    for name in partitions[-1]:
        is_part = len({own.get(name) for own in partitions}) > 1 or first.path.parent.name.startswith(f"{name}=")
        if is_part and name.casefold() not in known and name not in first.names and not whole.time:
            warn(f"{first.path.parent} looks like a partition; {name} is read only where a key names it")
    for join in (join for join in whole.joins if not join.columns):
        warn(f"data.join.{join.name} adds no column that is read")
    if whole.time:
        given_starts(settings, whole.time)
        is_chosen = settings.splits_by_time or settings.split or settings.valid_range or "valid" in files
        if not is_chosen and (settings.valid_fraction or settings.test_fraction):
            warn("the last rows of the files are held out, whatever their times; data.split=time holds out the latest")


def _estimate(files: list[SourceFile], columns: Columns, settings: TextSource) -> tuple[int, int]:
    """Estimates the rows, and the most bytes on the disk at any time, from the first rows of each kind of file."""
    rows = size = 0.0
    for suffix in {file.path.suffix.lower().rstrip("0123456789") for file in files}:
        alike = [file for file in files if file.path.suffix.lower().rstrip("0123456789") == suffix]
        with first_chunk(alike[0], Wanted.of(columns)) as (fields, share):
            piece, parsed = make_piece(fields, alike[0], columns)
        factor = sum(file.path.stat().st_size for file in alike) / alike[0].path.stat().st_size / share
        kinds = [settings.feature(one.shares or one.name).encoding for one in columns.categories]
        counted = [piece[f"k{i}"] for i, kind in enumerate(kinds) if kind == "vocabulary"]
        counts = _COUNT_BYTES * sum((keys.explode() if keys.dtype == pl.List else keys).n_unique() for keys in counted)
        means, pad = (total / max(len(piece), 1) for total in parsed.bag_totals), getattr(settings, "pad_bags", True)
        pairs = zip(parsed.bag_lengths, means, strict=True)
        lengths = (4 + math.ceil(mean) if is_worth_jagged(n, mean) and not pad else n for n, mean in pairs)
        shapes = [(None if kind == "raw" else 1, n) for kind, n in zip(kinds, lengths, strict=True)] or [(1, 1)]
        numbers = len(columns.numbers) + sum(one.length for one in columns.vectors)
        written = metadata_of(Schema.numbered(numbers, [*shapes]), columns).row_bytes * len(piece)
        rows, size = rows + factor * len(piece), size + factor * max(parsed.size + counts, written)
    return round(float(f"{rows:.3g}")), round(size)


def _parse(
    queue: WorkQueue, of: str, files: list[SourceFile], columns: Columns, max_bad_rows: int, warn: Callable[[str], None]
) -> tuple[dict[Path, list[ParsedPiece]], list[Parsed]]:
    anywhere = [dataclasses.replace(file, path=file.path.absolute()) for file in files]
    spans = list(queue.run(f"Dividing{of}", find_spans, anywhere))
    jobs = [
        ParseJob(file, span, columns, max_bad_rows) for file, own in zip(anywhere, spans, strict=True) for span in own
    ]
    sizes = [file.path.stat().st_size // len(own) for file, own in zip(files, spans, strict=True) for _ in own]
    results = enumerate(queue.run(f"Parsing{of}", parse_span, jobs, sizes))
    source, pieces = SourceErrors(max_bad_rows, columns), {}
    every: list[Parsed] = []
    for file, own in zip(files, spans, strict=True):
        errors, found = FileErrors(file, source), {}
        for job, chunks in itertools.islice(results, len(own)):
            for number, parsed in enumerate(chunks):
                errors.add(parsed.note)
                found[piece_path(queue.folder_of(f"Parsing{of}", job), number)] = parsed
        keep = errors.finish(warn)
        rows = {path: parsed.note.rows - parsed.note.short_rows * (not keep) for path, parsed in found.items()}
        pieces[file.path] = [
            ParsedPiece(path, rows[path], one.size, keep, one.bag_totals, one.times) for path, one in found.items()
        ]
        every += found.values()
    source.report(warn)
    return pieces, every
