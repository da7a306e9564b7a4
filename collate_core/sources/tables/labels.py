"""Columns whose cells name something, such as a series or a class, as numbers."""

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from collate_core.sources.ordering import Runs
from collate_core.sources.tables.arrow import as_numpy, as_strings, as_texts, coded, from_numpy, from_texts
from collate_core.spec.runs import starts_of_equal

_BETWEEN = "\x1f"
_NO_FRACTION = re.compile(r"(?<![^\x1f])(-?[0-9]+)\.0+(?![^\x1f])")  # pandas writes 7.0 if any id is missing


class Labelled(NamedTuple):
    """Some rows, a run of equal ones at a time."""

    codes: np.ndarray
    lengths: np.ndarray
    texts: pa.Array

    @classmethod
    def of(cls, columns: list[pa.Array]) -> "Labelled":
        import pyarrow.compute as pc

        starts = np.zeros(len(columns[0]), bool)
        for column in columns:
            plain = as_strings(column) if column.null_count or pa.types.is_string_view(column.type) else column
            plain = plain.indices if pa.types.is_dictionary(plain.type) else plain
            starts[1:] |= as_numpy(pc.not_equal(plain[1:], plain[:-1]), "bool")
        starts[0] = True
        firsts = np.flatnonzero(starts)
        heads = [as_strings(column.take(from_numpy(firsts))) for column in columns]
        codes, texts = coded(pc.binary_join_element_wise(*heads, from_texts([_BETWEEN])[0]))
        return cls(codes, np.diff(firsts, append=len(starts)).astype(np.int32), texts)


def numbered(chunks: list[Labelled]) -> tuple[Runs, list[str]]:
    """The runs of all rows, and the name of each number, as `with_commas` takes it."""
    places, distinct = coded(pa.concat_arrays([chunk.texts for chunk in chunks]))
    numbers: dict[str, int] = {}
    cleaned = np.array([numbers.setdefault(_cleaned(text), len(numbers)) for text in as_texts(distinct)], np.int32)
    by_chunk = np.split(cleaned[places], np.cumsum([len(chunk.texts) for chunk in chunks])[:-1])
    codes = np.concatenate([own[chunk.codes] for own, chunk in zip(by_chunk, chunks, strict=True)])
    starts = starts_of_equal(codes)
    lengths = np.add.reduceat(np.concatenate([chunk.lengths for chunk in chunks]), starts, dtype=np.int64)
    return Runs(codes[starts], lengths), list(numbers)


def _cleaned(text: str) -> str:
    text = _NO_FRACTION.sub(r"\1", text) if ".0" in text else text
    if _BETWEEN not in text:
        return text
    cells = [cell.strip(' \t"') for cell in text.split(_BETWEEN)]
    return _BETWEEN.join(cells) if any(cells) else ""


def with_commas(names: list[str]) -> tuple[str, ...]:
    """Between the cells of several columns; or bars, if commas in the cells would make two names alike."""
    joined = tuple(name.replace(_BETWEEN, ",") for name in names)
    return joined if len(set(joined)) == len(names) else tuple(name.replace(_BETWEEN, "|") for name in names)
