"""Reads a label table into clean columns, with every check that needs no archive."""

import hashlib
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice
from os import PathLike
from pathlib import Path

from medalike.errors import TableError
from medalike.imaging import containers
from medalike.labels.catalogue import KeyKind
from medalike.labels.columns import Layout, TableOptions, field_key, find_layout, header_score
from medalike.labels.labelling import LABEL, NOTES, PATIENT, SPLIT, Problem, Values
from medalike.labels.marks import FindingColumns
from medalike.labels.paths.pathtext import slashed
from medalike.labels.paths.splitnames import split_named
from medalike.labels.shapes import read_labels
from medalike.labels.text.characters import plain
from medalike.labels.text.findings import SEPARATOR, is_blank, read_synonyms, split_findings
from medalike.labels.text.frames import DataFrame, frame_digest, frame_sheet
from medalike.labels.text.quantities import standard_forms
from medalike.labels.text.sheets import Line, NumberCell, Sheet, TextCell, open_sheet, open_table

TableLike = str | PathLike[str] | DataFrame

PATIENT_FOLDERS = "folders in the path"
"""What stands for the heading of the patients, if they were taken from the paths."""

_SAMPLED_ROWS = 200
_PATIENT_AND_STUDY = re.compile(r"(.*/|)(patient[-_ ]?\d+)/study[-_ ]?\d+(/|$)", re.IGNORECASE)
_NUMERIC = re.compile(r"[-+\d.,:/ ]+")


@dataclass(frozen=True, kw_only=True, repr=False)
class LabelTable:
    """A parsed table, in which every list has one entry for each row. Its repr omits the identifiers."""

    path: Path
    digest: str
    """Changes with the content of the file, and with the options that it was read with."""
    key_kind: KeyKind
    key_column: str
    columns: dict[str, str]
    """For each field, the heading of its column."""
    lines: list[int]
    keys: list[str]
    frames: list[int | None]
    issuers: list[str]
    patients: list[str]
    fields: dict[str, list[Values]]
    """The label, the notes and kept columns. A blank cell has no values; see also `marks.NONE_PRESENT`."""
    as_findings: Callable[[str], Values]
    """Reads text as this table's cells of labels are read."""
    uncertain: Counter[int]
    """The number of findings that a row marks as uncertain."""
    has_row_per_finding: bool
    """Whether rows with one key add up, and do not conflict."""
    problems: list[Problem]
    other_key: tuple[KeyKind, str, list[str]] | None
    """The kind, heading and cells of a key to use if the first matches nothing."""
    marks_derived: bool
    """Whether it says which labels were derived from reports, as an exported table does."""
    names_files: bool = False
    """Whether a path may not be a folder's."""
    known_paths: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The stored paths of keys that have been found already."""


def read_table(
    table: TableLike, options: TableOptions | None = None, *, needs_values: bool = True
) -> LabelTable:
    """Reads a label table.

    Args:
        table: A CSV, TSV or XLSX file, or a pandas DataFrame. In that, a cell of labels may be a list.
        options: Which columns to read, and how. By default they are recognised by their headings.
        needs_values: Refuse a table that has only keys.

    Returns:
        The columns in use, cleaned and ready for `join`.

    Raises:
        TableError: The file cannot be read, it lacks a key or any values, or a column is ambiguous.
    """
    options = options or TableOptions()
    if options.separator == "":
        raise TableError("--separator is empty: give the text between two findings, such as '|'.")
    if isinstance(table, str | PathLike):
        path = Path(table)
        with open_sheet(
            path, partial(header_score, options), encoding=options.encoding, name=options.sheet
        ) as sheet:
            return _read_sheet(sheet, path, _digest(path, options), options, needs_values)
    digest = frame_digest(table)
    # A table is known by its path, so each DataFrame needs its own. Relative keys start from here.
    path = Path(f"DataFrame {digest[:6]}")
    return _read_sheet(
        frame_sheet(table, options.separator or SEPARATOR), path, f"{digest} {options}", options, needs_values
    )


def table_of_paths(paths: Iterable[str | PathLike[str]]) -> LabelTable:
    """Returns a list of paths as a table of one column, whose lines are positions, from 0."""
    lines = enumerate(([str(path)] for path in ["path", *paths]), -1)
    return _read_sheet(Sheet(lines), Path("the list"), "", TableOptions(), needs_values=False)


def _read_sheet(
    sheet: Sheet, path: Path, digest: str, options: TableOptions, needs_values: bool
) -> LabelTable:
    synonyms = read_synonyms(Path(options.synonyms), options.encoding) if options.synonyms else {}
    _, headings = next(sheet.lines, (0, []))
    if not headings:
        raise TableError(
            f"{path.name} has no header with a key column (path, id, series_uid, study_uid, accession or "
            "patient_id): add one, or name yours with --key KIND=COLUMN."
        )
    first = list(islice(sheet.lines, _SAMPLED_ROWS))
    layout = find_layout(headings, options, [cells for _, cells in first])
    marks = FindingColumns(layout.headings, layout.marked)
    lines, cells = _read_columns(
        chain(first, sheet.lines), headings, layout, marks, delimited=sheet.delimiter is not None
    )
    if not lines:
        raise TableError(f"{path.name} has no rows under its header: check that it was saved in full.")

    def column(position: int | None) -> list[str]:
        return [""] * len(lines) if position is None else _without_blanks(cells[position])

    as_findings = partial(split_findings, separator=options.separator or SEPARATOR, synonyms=synonyms)
    labels = read_labels(layout, column, lines, marks, as_findings)
    fields, columns = _other_fields(layout, column, lines, sheet.delimiter)
    if labels.heading:
        fields, columns = {LABEL: labels.values} | fields, {LABEL: labels.heading} | columns
    if needs_values and not columns:
        choices = ", ".join(f"'{heading}'" for heading in layout.headings if heading)
        raise TableError(
            f"The table has no column of labels, patients or notes: give --label-column one of {choices}."
        )
    keys = _identifiers(cells[layout.key] if layout.key_kind == "path" else column(layout.key))
    issuers, patients = column(layout.issuer), _identifiers(column(layout.fields.get(PATIENT)))
    if (
        PATIENT not in columns
        and layout.key_kind == "path"
        and (named := _patients_in_paths(keys, path.absolute().parent))
    ):
        (issuers, patients), columns[PATIENT] = named, PATIENT_FOLDERS
    return LabelTable(
        path=path.absolute(),
        digest=digest,
        key_kind=layout.key_kind,
        key_column=layout.headings[layout.key],
        columns=columns,
        lines=lines,
        keys=keys,
        frames=[
            _frame(text, line, layout.key_kind)
            for text, line in zip(column(layout.frame), lines, strict=True)
        ],
        issuers=issuers,
        patients=patients,
        fields=fields,
        as_findings=as_findings,
        uncertain=labels.uncertain,
        has_row_per_finding=labels.has_row_per_finding,
        problems=labels.problems,
        other_key=_other_key(layout, keys, column),
        marks_derived="labels_derived" in layout.headings,
    )


def _digest(path: Path, options: TableOptions) -> str:
    if not containers.outer_file(path).is_file():  # a pipe cannot be read twice
        return ""
    with open_table(path) as file:
        return f"{hashlib.file_digest(file, 'sha256').hexdigest()} {options}"


def _read_columns(
    rows: Iterator[Line], headings: list[str], layout: Layout, marks: FindingColumns, *, delimited: bool
) -> tuple[list[int], dict[int, list[str]]]:
    """Returns the line numbers and the columns in use. Others may hold identifiers, and are dropped here."""
    columns: dict[int, list[str]] = {position: [] for position in layout.positions()}
    # Repeated cells are interned to save memory, by type, so that a number cell stays a number cell.
    seen: dict[type, dict[str, str]] = defaultdict(dict)
    lines = []
    width, used_width = len(headings), max(columns) + 1
    for line, cells in rows:
        if cells == headings:  # Tables pasted one under another.
            continue
        if delimited and any(cells[width:]):
            raise TableError(
                f"Line {line} has more cells than the header: put quotation marks around a cell that "
                "holds the delimiter, or give every column a heading."
            )
        cells.extend([""] * (used_width - len(cells)))
        lines.append(line)
        marks.add(line, cells)
        for position, column in columns.items():
            cell = cells[position]
            column.append(seen[type(cell)].setdefault(cell, cell))
    return lines, columns


def _without_blanks(cells: list[str]) -> list[str]:
    distinct = set(cells)
    blanks = {text for text in distinct if is_blank(text)}
    if "+" in distinct:  # In a column that has "+", "-" is a negative result.
        blanks.discard("-")
    return ["" if text in blanks else text for text in cells]


def _identifiers(cells: list[str]) -> list[str]:
    # Exporters write ="007" to stop a spreadsheet from dropping the zeros.
    return [TextCell(text[2:-1]) if text.startswith('="') and text.endswith('"') else text for text in cells]


def _notes(columns: dict[str, list[str]]) -> list[Values]:
    """Joins each row's notes. If there are several columns, each cell comes under its heading."""
    headings = [f"{heading}:\n" if len(columns) > 1 else "" for heading in columns]
    rows = (zip(headings, row, strict=True) for row in zip(*columns.values(), strict=True))
    texts = ("\n\n".join(f"{heading}{cell}" for heading, cell in row if cell) for row in rows)
    return [(sys.intern(text),) if text else () for text in texts]


def _other_fields(
    layout: Layout, column: Callable[[int], list[str]], lines: list[int], delimiter: str | None
) -> tuple[dict[str, list[Values]], dict[str, str]]:
    """Returns the notes, the kept columns and any split, and the headings of these and of the patients."""
    fields: dict[str, list[Values]] = {}
    columns = {name: layout.headings[position] for name, position in layout.fields.items() if name != LABEL}
    for name, heading in columns.items():
        if name == NOTES:
            fields[name] = _notes({layout.headings[each]: column(each) for each in layout.notes})
            columns[name] = " + ".join(layout.headings[each] for each in layout.notes)
        elif name != PATIENT:
            fields[name] = _kept_values(column(layout.fields[name]), lines, heading, delimiter)
    if layout.split is not None and (splits := _splits(column(layout.split))):
        fields[SPLIT], columns[SPLIT] = splits, layout.headings[layout.split]
    return fields, columns


def _other_key(
    layout: Layout, keys: list[str], column: Callable[[int], list[str]]
) -> tuple[KeyKind, str, list[str]] | None:
    # A column headed `id` gives way only if it could be the rows' numbers.
    is_bare_id = field_key(layout.headings[layout.key]) == "id"
    if layout.other_key is None or (is_bare_id and not all(key.isdecimal() for key in keys if key)):
        return None
    kind, position = layout.other_key
    return kind, layout.headings[position], _identifiers(column(position))


def _splits(cells: list[str]) -> list[Values] | None:
    """Returns a column's splits, unless it holds anything else."""
    names = {text: split_named(text) for text in set(cells) - {""}}
    values = {text: (name,) for text, name in names.items() if name}
    return [values.get(text, ()) for text in cells] if values and len(values) == len(names) else None


def _patients_in_paths(keys: list[str], folder: Path) -> tuple[list[str], list[str]] | None:
    """Returns the issuers and the patients, if most paths hold folders such as `patient7/study1`.

    The folders above serve as the issuer, since each may number its patients anew.
    """
    issuers, patients = [], []
    for key in keys:
        found = _PATIENT_AND_STUDY.match(slashed(key))
        issuers.append(sys.intern(f"{folder}/{found[1]}") if found else "")
        patients.append(sys.intern(found[2]) if found else "")
    return (issuers, patients) if 2 * patients.count("") < len(keys) else None


def _kept_values(cells: list[str], lines: list[int], heading: str, delimiter: str | None) -> list[Values]:
    """Returns a kept column's values, with its numbers and dates in standard form."""
    cells = [ascii_text if _NUMERIC.fullmatch(ascii_text := plain(text)) else text for text in cells]
    first_lines: dict[str, int] = {}
    for text, line in zip(cells, lines, strict=True):
        # A workbook's decimals need no reading, but its whole numbers may be dates such as 20240131.
        if text and (not isinstance(text, NumberCell) or text.isdigit()):
            first_lines.setdefault(text, line)
    standard = standard_forms(first_lines, heading, comma_is_usual=delimiter == ";")
    values = {text: (str(standard.get(text, text)),) if text else () for text in set(cells)}
    return [values[text] for text in cells]


def _frame(text: str, line: int, kind: KeyKind) -> int | None:
    if not text:
        return None
    if kind != "path":
        raise TableError(
            f"Line {line} names a frame, which only a path can have: use --key path, or remove that column."
        )
    if not (match := re.fullmatch(r"([0-9]{1,9})([.,]0+)?", plain(text))):
        raise TableError(f"The frame on line {line} is not a whole number: count from 0, or leave it blank.")
    return int(match[1])
