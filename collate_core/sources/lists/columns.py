"""Which column of a list has which meaning: by its own name, or as `--columns path=media_path` says."""

from collections.abc import Collection
from typing import Any, NamedTuple

from collate_core.sources.lists.ranges import KINETICS, LENGTH, STEPS, TIMES, range_pairs, unmapped
from collate_core.spec.errors import UsageError

# Headers for the column that names the sequence. Where a list has several, the first of these is used.
_PATH_COLUMNS = ("path", "file", "filename", "file_name", "filepath", "file_path", "video", "video_path", "frame_dir")
_ID_COLUMNS = ("id", "video_id", "youtube_id", "clip_id")
NAME_COLUMNS = _PATH_COLUMNS + _ID_COLUMNS
FIELDS = ("label", "split", *STEPS)
_MEANINGS = ("path", *FIELDS, *TIMES, LENGTH)


def column(name: str) -> str:
    """Columns with a meaning may be written in any case."""
    known = name.strip().lower().replace(" ", "_")
    return known if known in NAME_COLUMNS or known in FIELDS else name


class Columns(NamedTuple):
    """What `--columns` says."""

    names: list[str]  # of all the columns, in place of a header
    mapped: dict[str, str | None]  # by meaning; None for a meaning that no column has

    @classmethod
    def of(cls, given: tuple[str, ...]) -> "Columns":
        mapped: dict[str, str | None] = {}
        for typed, _, name in (item.partition("=") for item in given if "=" in item):
            meaning = "path" if column(typed) == "id" else typed.strip().lower()
            if meaning not in _MEANINGS or meaning in mapped or not name or (meaning, name) == ("path", "none"):
                raise UsageError(
                    f"--columns {typed}={name} is not valid", f"give each of {', '.join(_MEANINGS)} one column at most"
                )
            mapped[meaning] = None if name.strip() == "none" else column(name.strip())
        if any(map(mapped.get, STEPS)) and any(map(mapped.get, TIMES)):
            raise UsageError(
                "--columns gives a range both in steps and in seconds", "keep begin and end, or from and to"
            )
        return cls([column(item) for item in given if "=" not in item], mapped)


class Meanings(NamedTuple):
    """Those of one list's columns."""

    names: tuple[str, ...]  # the columns that may name the sequence
    fields: dict[str, str]  # the column of each other meaning
    kinetics: bool  # its `time_start` and `time_end` are unmapped, which is right only for clips that are cut

    @classmethod
    def of(cls, columns: Columns, rows: Collection[dict[str, Any]], prefer_id: bool, subject: str) -> "Meanings":
        mapped, present = columns.mapped, dict.fromkeys(name for row in rows for name in row)
        for meaning, name in mapped.items():
            if name and name not in present:
                raise UsageError(
                    f"--columns has {meaning}={name}, but the columns of {subject} are {', '.join(present)[:400]}",
                    "spell it as the list does",
                )
        pairs = range_pairs(rows)
        own = {field: field for field in FIELDS if field in present and field not in mapped.values()}
        if mapped.keys() & TIMES:
            own = {field: name for field, name in own.items() if field not in STEPS}
        if not any(map(mapped.get, STEPS)) and not own.keys() & STEPS and None not in (mapped.get(t, t) for t in TIMES):
            # A lone `from`, or one of words, is a column like any other.
            timed = next((pair for pair in pairs if tuple(map(str.lower, pair)) == TIMES), ())
            own |= zip(TIMES, timed or [name for name in TIMES if name in columns.names], strict=False)
        fields = {meaning: name for meaning, name in (own | mapped).items() if name}
        if LENGTH in fields and fields.keys() & {*STEPS, *TIMES} not in ({"begin"}, {"from"}):
            raise UsageError(
                f"--columns has length={fields[LENGTH]}, so {subject} needs a start and no end",
                "map its start to from, for seconds, or to begin, for frames",
            )
        cutting = {fields[meaning] for meaning in (*STEPS, *TIMES, LENGTH) if meaning in fields}
        told = any(mapped[meaning] is None for meaning in mapped.keys() & {*STEPS, *TIMES, LENGTH})
        # Half of a pair is always a slip. A whole one is spare if other columns give the range.
        doubts = [] if told else [pair for pair in pairs if cutting & set(pair) or not cutting]
        if any(cutting >= set(pair) - {""} for pair in pairs):
            doubts = []
        if pair := next((pair for pair in doubts if pair != KINETICS or cutting), None):
            raise unmapped(subject, pair)
        path = fields.pop("path", None)
        usual = _ID_COLUMNS + _PATH_COLUMNS if prefer_id else NAME_COLUMNS
        return cls((path,) if path else usual, fields, bool(doubts))
