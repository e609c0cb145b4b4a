"""Reads CSV, TSV and XLSX files as rows of text, and writes CSV files.

The reader finds the header and the delimiter, but gives the columns no meaning. The writer guards against
CSV injection (CWE-1236) by escaping cells that a spreadsheet would run as formulas, and the reader undoes
that, so an exported table can be read back unchanged.
"""

import csv
import gzip
import io
import os
import re
import warnings
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from medalike import private
from medalike.errors import ImageError, TableError
from medalike.imaging import containers

if TYPE_CHECKING:
    from openpyxl.worksheet._read_only import ReadOnlyWorksheet

MAX_BYTES = 4 * 2**30
MAX_LINES = 10_000_000
MAX_LINE_CHARACTERS = 1_000_000
HEADER_SEARCH_LINES = 100

_DELIMITERS = "\t;,|"
_WORKBOOKS = {".xlsx", ".xlsm"}
_OTHER_SPREADSHEETS = {".xls", ".xlsb", ".ods", ".numbers"}
_FORMULA = re.compile(r"'*\s*[=+\-@＝＋－＠]")  # noqa: RUF001 - spreadsheets take the full-width signs too
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?([eE][+-]?\d+)?")

Line = tuple[int, list[str]]
HeaderScore = Callable[[list[str]], int]
"""Scores how much a row looks like the header. A score of 0 means that it cannot be."""


class TextCell(str):
    """A cell stored as text, which no spreadsheet has rounded or stripped of zeros."""

    __slots__ = ()


class NumberCell(str):
    """A workbook cell stored as a number, written with a decimal point."""

    __slots__ = ()


@dataclass(frozen=True)
class Sheet:
    """An open table. Its `delimiter` is None if it comes from a workbook."""

    lines: Iterator[Line]
    """The rows that are not empty, header first, with their line numbers. Empty if no header was found."""
    delimiter: str | None = None


@contextmanager
def open_sheet(path: Path, score: HeaderScore, *, encoding: str, name: str | None = None) -> Iterator[Sheet]:
    """Streams a table from the row that `score` rates highest, skipping any titles above that header."""
    suffix = path.suffix.lower()
    if suffix in _OTHER_SPREADSHEETS:
        raise TableError(f"{path.name} is in a format that cannot be read: save it as XLSX or CSV UTF-8.")
    if name is not None and suffix not in _WORKBOOKS:
        raise TableError(f"{path.name} is not an XLSX workbook, so it has no sheets: leave out --sheet.")
    try:
        _check_size(path, containers.file_status(path).size)
        opened = (
            _open_workbook(path, score, name) if suffix in _WORKBOOKS else _open_text(path, score, encoding)
        )
        with opened as sheet:
            yield sheet
    except OSError as error:
        raise TableError(f"Cannot read {path} ({error.strerror}): check the table's path.") from error
    except ImageError as error:
        raise TableError(f"Cannot read {path.name}. {error}") from error


def open_table(path: Path) -> io.BufferedReader | io.BytesIO:
    """Opens a file, a pipe, or a member of a ZIP file."""
    return path.open("rb") if containers.outer_file(path) == path else containers.open_file(path)[0]


def _check_size(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise TableError(
            f"{path.name} holds more than {MAX_BYTES // 2**30} GB: split it into smaller tables."
        )


def _too_long(path: Path) -> TableError:
    return TableError(f"{path.name} has more than {MAX_LINES:,} lines: split it into smaller tables.")


def _non_empty(path: Path, lines: Iterable[Line]) -> Iterator[Line]:
    for number, cells in lines:
        if number > MAX_LINES:
            raise _too_long(path)
        if any(cells):
            yield number, cells


@contextmanager
def _decoded(path: Path, encoding: str, *, is_compressed: bool) -> Iterator[TextIO]:
    with open_table(path) as file:
        try:
            text = io.TextIOWrapper(gzip.GzipFile(fileobj=file) if is_compressed else file, encoding)
        except LookupError:
            raise TableError(f"'{encoding}' is no known encoding: try --encoding cp1252 or utf-16.") from None
        with text:
            yield text


@contextmanager
def _open_text(path: Path, score: HeaderScore, encoding: str) -> Iterator[Sheet]:
    undecodable = TableError(
        f"{path.name} is not {encoding.removesuffix('-sig')} text: save it as CSV UTF-8, "
        "or name its encoding with --encoding (such as cp1252 or utf-16)."
    )
    is_compressed = path.suffix.lower() == ".gz"
    opened = partial(_decoded, path, encoding, is_compressed=is_compressed)
    try:
        with opened() as file:
            text = _bounded_lines(path, file)
            head = list(islice(text, HEADER_SEARCH_LINES))
            if any("\0" in line for line in head):
                raise undecodable
            if is_compressed or containers.file_status(path).size > MAX_LINES:
                with opened() as again:
                    _measure(path, again)
            start, delimiter = _find_header(head, score)
            lines = () if start is None else _records(path, chain(head[start:], text), delimiter, start + 1)
            yield Sheet(_non_empty(path, lines), delimiter)
    except UnicodeError:
        # The original error holds the bytes around the fault, which may identify a patient.
        raise undecodable from None
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise TableError(f"{path.name} is damaged, or no gzip file: download or compress it again.") from None


def _measure(path: Path, file: TextIO) -> None:
    """Refuses text over the limits. Counting lines is far quicker than reading their cells."""
    lines = size = 0
    for block in iter(partial(file.read, MAX_LINE_CHARACTERS), ""):
        lines, size = lines + block.count("\n"), size + len(block)
        _check_size(path, size)
        if lines > MAX_LINES:
            raise _too_long(path)


def _bounded_lines(path: Path, file: TextIO) -> Iterator[str]:
    """Yields the file's lines, and refuses an overlong one without reading the rest of it."""
    for number, line in enumerate(iter(partial(file.readline, MAX_LINE_CHARACTERS + 1), ""), 1):
        if len(line) > MAX_LINE_CHARACTERS:
            raise TableError(
                f"Line {number} of {path.name} has over {MAX_LINE_CHARACTERS:,} characters: "
                "shorten it, or check that the file is a table."
            )
        yield line


def _find_header(head: list[str], score: HeaderScore) -> tuple[int | None, str]:
    """Returns the index of the header line, if any, and the delimiter with which it scores highest."""
    declared = re.match(r'"?sep=(.)', head[0], re.IGNORECASE) if head else None
    best, widest, start, delimiter = 0, 0, None, ","
    for index in range(1 if declared else 0, len(head)):
        for candidate in declared[1] if declared else _DELIMITERS:
            try:
                # A heading may be wrapped over several lines.
                cells = next(csv.reader(head[index:], delimiter=candidate, skipinitialspace=True))
            except csv.Error:
                continue
            found = score([cell.strip() for cell in cells])
            # Headings are compared without punctuation, so ",path" scores as well undivided.
            if found > best or (found == best and index == start and len(cells) > widest):
                best, widest, start, delimiter = found, len(cells), index, candidate
    return start, delimiter


def _records(path: Path, lines: Iterable[str], delimiter: str, first: int) -> Iterator[Line]:
    """Parses delimited text, and yields each row with the line on which it starts."""
    # Strict parsing stops an unclosed quote from swallowing rows, but would also refuse a padded one.
    padded_quote = re.compile(rf'(?<!")" +(?={re.escape(delimiter)}|$)')
    unpadded = (padded_quote.sub('"', line) if '" ' in line else line for line in lines)
    reader = csv.reader(unpadded, delimiter=delimiter, skipinitialspace=True, strict=True)
    number = first
    try:
        for cells in reader:
            yield number, [unescape_formula(cell).strip() for cell in cells]
            number = first + reader.line_num
    except csv.Error:
        raise TableError(
            f"Line {number} of {path.name} has a quotation mark that does not close at the end of its cell, "
            f"or a cell of over {csv.field_size_limit():,} characters: mend that line."
        ) from None


@contextmanager
def _open_workbook(path: Path, score: HeaderScore, name: str | None) -> Iterator[Sheet]:
    import openpyxl

    with open_table(path) as file, warnings.catch_warnings():
        # Its warnings concern styles and extensions that it would drop on saving, and may quote cells.
        warnings.filterwarnings("ignore", module="openpyxl")
        with _translating_errors(path):
            _check_size(path, sum(part.file_size for part in zipfile.ZipFile(file).infolist()))
            book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
        if name is None:
            candidates = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
        else:
            candidates = [sheet for sheet in book.worksheets if sheet.title.casefold() == name.casefold()]
            if not candidates:
                titles = ", ".join(book.sheetnames)
                raise TableError(f"{path.name} has no sheet '{name}': give --sheet one of {titles}.")
        tables = {}
        for sheet in candidates:
            lines = _non_empty(path, _worksheet_lines(path, sheet))
            head = list(islice(lines, HEADER_SEARCH_LINES))
            # Of a header in two rows, the lower one has the headings that the upper one groups.
            scores = [(score(cells), sum(map(bool, cells))) for _, cells in head]
            if any(found for found, _ in scores):
                tables[sheet.title] = chain(head[scores.index(max(scores)) :], lines)
        if len(tables) > 1:
            raise TableError(
                f"{path.name} has several tables ({', '.join(tables)}): choose one with --sheet."
            )
        yield Sheet(chain(*tables.values()))


@contextmanager
def _translating_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except TableError:
        raise
    except Exception:  # openpyxl passes on whatever its zip, XML and value parsers raise.
        raise TableError(
            f"{path.name} is damaged, locked by a password or no XLSX workbook: "
            "open it in a spreadsheet and save it as XLSX or CSV UTF-8."
        ) from None


def _worksheet_lines(path: Path, sheet: "ReadOnlyWorksheet") -> Iterator[Line]:
    """Yields each row up to its last value, whatever size the sheet declares."""
    from openpyxl.cell.read_only import ReadOnlyCell
    from openpyxl.worksheet._reader import WorkSheetParser

    # `iter_rows` would visit every blank up to a row's last cell, which may be in column 16,384.
    inner: Any = sheet
    book, longest = inner.parent, csv.field_size_limit()
    with _translating_errors(path), inner._get_source() as source:
        parser = WorkSheetParser(
            source, inner._shared_strings, True, book.epoch, book._date_formats, book._timedelta_formats
        )
        merged = _merged_rows(inner)
        inherited: dict[int, tuple[int, str]] = {}
        for number, row in parser.parse():
            filled = [ReadOnlyCell(sheet, **cell) for cell in row if cell["value"] is not None]
            cells = [""] * max((cell.column for cell in filled), default=0)
            for cell in filled:
                if isinstance(cell.value, str) and len(cell.value) > longest:
                    raise TableError(
                        f"Line {number} of {path.name} has a cell of over {longest:,} characters: shorten it."
                    )
                cells[cell.column - 1] = cell_text(cell.value, cell.number_format)
            for column, (last, text) in list(inherited.items()):
                if last < number:
                    del inherited[column]
                elif filled:
                    cells += [""] * (column - len(cells))
                    cells[column - 1] = text
            for column, last in merged.get(number, ()):
                if column <= len(cells) and cells[column - 1]:
                    inherited[column] = last, cells[column - 1]
            yield number, cells


def _merged_rows(sheet: Any) -> dict[int, list[tuple[int, int]]]:
    """Maps the first row of each merged cell to its column and last row. They follow all the rows."""
    from xml.parsers import expat

    from openpyxl.worksheet.cell_range import CellRange

    merged = defaultdict(list)

    def start(name: str, attributes: dict[str, str]) -> None:
        if name.endswith("mergeCell"):
            cells = CellRange(attributes["ref"])
            merged[cells.min_row].append((cells.min_col, cells.max_row))

    parser = expat.ParserCreate()
    parser.StartElementHandler = start
    with sheet._get_source() as source:
        parser.ParseFile(source)
    return merged


def cell_text(value: object, number_format: str | None) -> str:
    """Converts a workbook's cell to text, whose class records whether it was text or a number."""
    match value:
        case None:
            return ""
        case str():
            return TextCell(value.replace("_x000D_", "").strip())
        case bool():
            return str(value).upper()
        case int() | float() if value % 1 == 0:
            # A format of zeros is how a spreadsheet shows, and exports, an id such as 000123.
            width = len(number_format) if number_format and not number_format.strip("0") else 0
            return NumberCell(str(int(value)).zfill(width))
        case float():
            return NumberCell(f"{value:.15g}")
        case datetime():
            return value.isoformat(timespec="seconds").removesuffix("T00:00:00")
        case _:
            return str(value)


def escape_formula(cell: str) -> str:
    """Prefixes an apostrophe to a cell that a spreadsheet would otherwise run as a formula."""
    return f"'{cell}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell


def unescape_formula(cell: str) -> str:
    """Reverses `escape_formula`."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


@contextmanager
def table_writer(path: Path, encoding: str = "utf-8-sig") -> Iterator[Callable[[Iterable[object]], object]]:
    """Yields a function that writes one CSV row. The file must be new, and appears atomically on success."""
    _refuse_existing(path)
    # Excel needs the byte order mark to read UTF-8.
    with (
        private.replacing(path) as file,
        io.TextIOWrapper(file, encoding, errors="backslashreplace", newline="") as text,
    ):
        writer = csv.writer(text)
        yield lambda row: writer.writerow([escape_formula(str(cell)) for cell in row])
        _refuse_existing(path)


def _refuse_existing(path: Path) -> None:
    if os.path.lexists(path):
        raise FileExistsError(path)
