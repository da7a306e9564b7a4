"""How a text table is written, from its first rows."""

import codecs
import csv
import re
from collections import Counter
from collections.abc import Iterable
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import chain, islice, zip_longest

from collate_core.sources.delimited import SAMPLE_LINES, find_separator, long_cells, read_lines
from collate_core.sources.tables.cells import decimal_mark, is_number, is_word, kind_of
from collate_core.sources.tables.columns import Column, Kind, numeric_kind
from collate_core.sources.tables.dates import is_date
from collate_core.sources.tables.header import Row, find_header
from collate_core.sources.tables.inflating import TextFile
from collate_core.spec import limits
from collate_core.spec.errors import SKIP_HINT, DataError
from collate_core.spec.sequences import Reading, shown

_GLANCE_LINES = 5
_LONGEST_TITLE = 1000  # lines
_COMMENT = re.compile(r"^# ?")
_ENDED = re.compile(r"(?:[^,;]*+,){2}[^;]*+;\s*")
_BYTES_KEPT = "surrogateescape"  # text in another encoding than UTF-8 keeps its length
_NO_SEPARATOR = "\t"  # for a table of one column


@dataclass
class Sniffed:
    separator: str
    decimal: str | None  # None: no number so far has a fraction
    columns: list[Column]
    named: bool
    cells: list[tuple[str, ...]]  # the first of each column
    start: int  # the byte where the data begins
    double_spaced: bool  # one column, with an empty line after each row
    ended: bool  # a semicolon ends each row, as in WISDM


@long_cells()
def sniff(file: TextFile, reading: Reading) -> Sniffed:
    with closing(read_lines(file.path, DataError, _BYTES_KEPT)) as lines:
        head = list(islice(lines, _GLANCE_LINES))
        # Most tables are a header over plain numbers. With thousands of small ones, a full sample is most of the work.
        with suppress(DataError):
            layout = _layout(head, file, reading)
            plain = all(column.kind not in ("text", "empty") for column in layout.columns)
            plain &= len(layout.columns) > 1  # the spacing of a lone column shows only in more rows
            plain &= all(is_word(column.name) for column in layout.columns)
            if plain and layout.decimal == "." and layout.start == len(head[0].encode(errors=_BYTES_KEPT)):
                return layout
        return _layout(_sample(chain(head, lines)), file, reading)


def _layout(stored: list[str], file: TextFile, reading: Reading) -> Sniffed:
    path, lines = file.path, [line.encode(errors=_BYTES_KEPT).decode(errors="backslashreplace") for line in stored]
    filled = [line for line in lines if line.strip()]
    sample = filled[-SAMPLE_LINES // 2 :]
    if ended := all(map(_ENDED.fullmatch, sample[len(sample) // 2 :])):
        lines, sample = ([line.replace(";", " ") for line in each] for each in (lines, sample))
    separator = find_separator(sample) or (" " if _is_spaced(sample) else _NO_SEPARATOR)
    separator = _NO_SEPARATOR if _are_decimals(filled) else separator
    separator = " " if _splits_badly(sample[len(sample) // 2 :], separator) else separator
    rows = _rows(lines, separator, reading.missing_text)
    if not rows:
        raise DataError(f"{shown(path)} has no rows of data", SKIP_HINT)
    # The later rows are surely data, and tell what the earlier ones are.
    later = rows[max(len(rows) // 2, len(rows) - SAMPLE_LINES) :]
    width = max(Counter(len(row.cells) for row in later).items(), key=lambda item: item[::-1])[0]
    kinds = list(map(kind_of, _cells_by_column(later, width)))
    if reading.header is not False and _names_its_rows(rows, width, separator, filled[-1]):
        rows[0].cells.insert(0, "")
    names, above = find_header(rows, kinds, shown(path), reading.header)
    if above == len(rows):
        raise DataError(f"{shown(path)} has no rows of data", SKIP_HINT)
    body = rows[above:]
    if names:
        names = [_COMMENT.sub("", names[0]), *names[1:]]
        names += [""] * (width - len(names))
        while len(names) > width and not names[-1]:
            names.pop()
    cells = _cells_by_column(body, len(names) if names else width)
    columns = [_column(names, position, kind_of(sample)) for position, sample in enumerate(cells)]
    # Rows of bare separators right below a header may be steps, so the data begins where the header ends.
    skipped = rows[above - 1].last_line if names else body[0].line - 1 if above else 0
    # In one column an empty line is a missing value, unless it is above all rows or follows each of them.
    top = (rows[above - 1] if names else body[0]).line
    double_spaced = len(columns) == 1 and len(body) > 2 and not "".join(lines[top::2]).strip()
    if len(columns) == 1:
        skipped = next(line for line in range(skipped, body[0].line) if lines[line].strip())
    start = sum(len(line.encode(errors=_BYTES_KEPT)) for line in stored[:skipped])
    start += len(codecs.BOM_UTF8) * (file.read(0, 3) == codecs.BOM_UTF8)
    decimal = decimal_mark([each for each, column in zip(cells, columns, strict=True) if column.readable], separator)
    return Sniffed(separator, decimal, columns, bool(names), cells, start, double_spaced, ended)


def _sample(lines: Iterable[str]) -> list[str]:
    """The first lines: some rows of data, below however many lines of comments."""
    sample: list[str] = []
    size = rows = 0
    for line in islice(lines, _LONGEST_TITLE):
        sample.append(line)
        size += len(line)
        rows = 0 if line.startswith("# ") else rows + (bool(line.strip(" \t\r\n,;")) and line[0] != "#")
        if rows == SAMPLE_LINES or (size > limits.LINE_BYTES and rows > 2):
            break
    return sample


def _is_spaced(sample: list[str]) -> bool:
    # R quotes its text, and writes NA.
    words = re.sub(r'"[^"]*"|\bNA\b', "0", sample[-1]).split() if sample else []
    return sum(is_number(word) or is_date(word) for word in words) > 1


def _are_decimals(lines: list[str]) -> bool:
    """`1,5` could be two whole numbers. But none is written -0, nor 05 in a column that has a 5."""
    pairs = (re.fullmatch(r"-?[0-9]+,([0-9]+)\s*", line) for line in lines if "," in line)
    shortest = min((len(pair[1]) if pair else 0 for pair in pairs), default=0)
    return shortest > 0 and any(re.match(rf"-0,|.*,0[0-9]{{{shortest}}}", line) for line in lines)


def _splits_badly(lines: list[str], separator: str) -> bool:
    """Whether rows of spaced numbers would become text: `1,5 2,5` at its commas, or one with a tab and a space."""
    if separator == " " or not all(is_number(word) for line in lines if " " in line for word in line.split()):
        return False
    cells = (cell.strip() for line in lines for cell in line.split(separator))
    return len({len(line.split()) for line in lines}) == 1 and any(" " in c and kind_of([c]) == "text" for c in cells)


def _names_its_rows(rows: list[Row], width: int, separator: str, last_line: str) -> bool:
    """R's `write.table` begins each row with its name, and has no cell for those in the header."""
    header, names = rows[0].cells, [row.cells[0] for row in rows[1:]]
    # Unquoted, a lone word may be a title, and a comma may be a decimal one.
    plainly = last_line.startswith('"') or (separator != "," and width > 2)
    distinct = len(set(names)) == len(names) and not any(is_number(name) and not name.isdecimal() for name in names)
    return plainly and distinct and len(header) == width - 1 and all(map(is_word, header)) and header[0][0] != "#"


def _rows(lines: list[str], separator: str, missing: str | None) -> list[Row]:
    if separator == " ":  # `# a b c`, as NumPy writes a header
        lines = [line.strip().replace("\t", " ").replace("# ", "#", 1) for line in lines]
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows, line = [], 1
    with suppress(csv.Error):  # the rows are cut again, and their faults named, when they are counted
        for cells in reader:
            cells = ["NA" if cell == missing else cell for cell in map(str.strip, cells)]
            if any(cells):
                rows.append(Row(line, reader.line_num, cells))
            line = reader.line_num + 1
    return rows


def _cells_by_column(rows: list[Row], width: int) -> list[tuple[str, ...]]:
    columns = list(zip_longest(*(row.cells for row in rows), fillvalue=""))[:width]
    return columns + [()] * (width - len(columns))


def _column(names: list[str] | None, position: int, kind: Kind) -> Column:
    name = names[position] if names else str(position)
    if kind == "number":
        # Each level of an index that pandas writes is an unnamed column on the left.
        is_index = names is not None and not name and not any(islice(names, position))
        return Column(name, "index" if is_index else numeric_kind(name), True)
    return Column(name, kind, kind == "empty")
