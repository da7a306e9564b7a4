"""Refuses a flag that names no stream of the job, or that can apply to none."""

from collections.abc import Collection, Mapping
from typing import get_args

from msgspec import Struct
from msgspec.structs import asdict

from collate_core.spec.errors import UsageError
from collate_core.spec.options import InputOptions, flag
from collate_core.spec.parsing import EVERY
from collate_core.spec.sequences import Format

_NAMING = ("stream", "text", "take", "static")  # options whose NAME= makes a new name
_ALL = set(get_args(Format))
# The formats that each option is for, and what users call them.
_FORMATS = {
    "key": (_ALL - {"images"}, "arrays, tables and video tracks"),
    "axes": (_ALL - {"images", "video"}, "arrays and tables"),
    "header": ({"table"}, "text tables"),
    "time": (_ALL - {"images", "video", "lerobot"}, "arrays and tables"),
    "series": ({"table", "parquet"}, "tables"),
    "every": (_ALL - {"images", "video", "lerobot"}, "arrays and tables"),
    "cut_gaps": (_ALL - {"images", "video"}, "arrays and tables"),
    "allow_gaps": (_ALL - {"video"}, "folders of frames, arrays and tables"),
    "fps": ({"video", "lerobot"}, "video"),
    "hdr": ({"video"}, "video"),
}


def check_stream_names(options: Struct, names: Collection[str], typed: Mapping[str, str] = {}) -> None:
    """Refuse STREAM=VALUE for a stream that is not there. `typed` has the options that this command spells its way."""
    for option, values in asdict(options).items():
        for name in values if isinstance(values, dict) and option not in _NAMING else ():
            if name != EVERY and name not in names:
                raise UsageError(
                    f"{flag(typed.get(option, option))} names a stream {name!r}", "the names are: " + ", ".join(names)
                )


def check_applicable(options: InputOptions, formats: Mapping[str, set[Format]]) -> None:
    """`formats` has those of each stream's files."""
    check_stream_names(options, formats)
    words = {name: value for name, value in options.missing_value.items() if isinstance(value, str)}
    asked = [(flag(option), getattr(options, option), *needs) for option, needs in _FORMATS.items()]
    names = {name: key for name, key in options.key.items() if not key.isdecimal()}
    asked += [
        ("--missing-value with a word", words, *_FORMATS["header"]),
        ("--key with a name", names, *_FORMATS["axes"]),
    ]
    for typed, value, suited, noun in asked:
        for name in value if isinstance(value, dict) else [EVERY] * bool(value):
            found = set().union(*(each for stream, each in formats.items() if name in (stream, EVERY)))
            if found and not found & suited:
                raise UsageError(
                    f"{typed} is for {noun}, and {'no input' if name == EVERY else f'no file of {name}'} is one",
                    "drop it" + "; --dilation N takes every Nth step" * (typed == "--fps"),
                )
