"""Text in rows and cells, as lists and tables both come."""

import csv
import os
import unicodedata
from collections import Counter
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import IO

from collate_core.sources.suffixes import COMPRESSIONS
from collate_core.spec import limits
from collate_core.spec.errors import CollateError
from collate_core.spec.sequences import shown

# On a tie the first wins: `1,5;2,5` is two numbers with decimal commas.
SEPARATORS = "\t;,|"
SAMPLE_LINES = 50
UTF8_HINT = "save it as UTF-8 (in a spreadsheet, as CSV UTF-8)"
QUOTE_HINT = 'close the quote, and write a quote inside a cell as ""'


@contextmanager
def long_cells() -> Iterator[None]:
    """The limit of the csv module is the whole program's, so it is raised only while a file is read."""
    before = csv.field_size_limit(limits.LINE_BYTES)
    try:
        yield
    finally:
        csv.field_size_limit(before)


def open_text(path: str, encoding: str, errors: str = "strict") -> IO[str]:
    """With its line ends as they are stored. A compressed table is inflated as it is read."""
    module = COMPRESSIONS.get(path.rpartition(".")[2].lower())
    return (import_module(module).open if module else open)(path, "rt", encoding=encoding, errors=errors, newline="")


def read_lines(path: str, error: type[CollateError] = CollateError, errors: str = "strict") -> Generator[str]:
    """The lines of a UTF-8 file."""
    if not os.path.isfile(path):
        fault = "is not a regular file" if os.path.exists(path) else "does not exist"
        raise error(f"{shown(path)} {fault}", "give the path of a text file")
    with open_text(path, "utf-8-sig", errors) as file:
        try:
            for number, line in enumerate(iter(lambda: file.readline(limits.LINE_BYTES + 1), ""), 1):
                if len(line) > limits.LINE_BYTES // 4 and len(line.encode(errors=errors)) > limits.LINE_BYTES:
                    raise error(
                        f"{shown(path)} line {number} is longer than the limit of {limits.LINE_BYTES >> 20} MiB a line",
                        "write one record a line",
                    )
                if "\0" in line:
                    raise error(f"{shown(path)} is not UTF-8 text: line {number} holds a zero byte", UTF8_HINT)
                yield line
        except UnicodeDecodeError as problem:
            byte = problem.object[problem.start]
            raise error(f"{shown(path)} is not UTF-8 text: it holds the byte {byte:#04x}", UTF8_HINT) from None


def composed(name: str) -> str:
    """One spelling for accents: macOS stores them apart from their letters, and editors do not."""
    return unicodedata.normalize("NFC", name)


def without_comments(lines: Iterable[str]) -> Iterator[str]:
    """A comment or a code fence becomes an empty line, so that the other lines keep their numbers."""
    return ("\n" if line.startswith(("# ", "```")) else line for line in lines)


def split_cells(row: str, separator: str) -> list[str]:
    """The cells of one row, without spaces around them."""
    if '"' in row or separator == " ":
        with long_cells():
            cells = next(csv.reader([row.strip(" \r\n")], delimiter=separator, skipinitialspace=True))
        return [cell.strip() for cell in cells]
    return [cell.strip() for cell in row.split(separator)]


def read_rows(lines: Iterable[str], separator: str, path: str) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not empty: the number of its first line, and its cells without spaces around them."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    number = 1
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells):
                yield number, cells
            number = reader.line_num + 1
    except csv.Error:
        raise CollateError(
            f"{shown(path)} line {number} has a quote that does not end with its cell", QUOTE_HINT
        ) from None


def find_separator(sample: list[str]) -> str | None:
    """The separator that cuts most rows into the same number of cells, or None if there is one column."""

    def agreement(separator: str) -> float:
        widths: Counter[int] = Counter()
        with suppress(csv.Error):
            rows = csv.reader(sample, delimiter=separator, skipinitialspace=True)
            widths.update(len(row) for row in rows if "".join(row).strip())
        total = widths.total()
        del widths[1]
        # Rows of uneven width still count for something, so that they are reported and not read as one column.
        return (widths.total() + max(widths.values())) / total if widths.total() * 2 >= max(total, 1) else 0

    scores = {separator: agreement(separator) for separator in SEPARATORS if any(separator in line for line in sample)}
    return max((separator for separator in scores if scores[separator]), key=scores.__getitem__, default=None)
