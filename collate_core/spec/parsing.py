"""Readers of single option values. Each takes what a user types, or the natural Python value, and raises ValueError."""

import math
import os
import re
from collections.abc import Callable, Mapping
from fractions import Fraction
from numbers import Real
from typing import Any

from collate_core.spec import limits
from collate_core.spec.axes import parse_axes
from collate_core.spec.errors import CollateError, UsageError
from collate_core.spec.pictures import Resize

Parser = Callable[[Any], Any]
EVERY = "*"  # the key of a value given without a stream name
REST = "rest"
NAME = r"[A-Za-z_][A-Za-z0-9_.-]{0,99}"
_NAMED = re.compile(rf"({NAME})=(.*)", re.DOTALL)
_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+:/")
_LARGEST = 1 << 40
_BYTE_UNITS = {"": 0, "K": 1, "M": 2, "G": 3, "T": 4}


def _matched(pattern: str, value: object, expected: str) -> re.Match[str]:
    if match := re.fullmatch(pattern, str(value).strip()):
        return match
    raise ValueError(expected)


def _many(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def whole(least: int, most: int = _LARGEST) -> Parser:
    def parse(value: Any) -> int:
        expected = f"a whole number from {least:,} to {most:,}"
        number = int(_matched(r"[0-9]{1,20}", value, expected)[0])
        if not least <= number <= most:
            raise ValueError(expected)
        return number

    return parse


def number(value: Any) -> float:
    try:
        result = float(value)
    except (TypeError, ValueError, OverflowError):
        result = math.nan
    if not math.isfinite(result):
        raise ValueError("a finite number")
    return result


def numbers(value: Any) -> tuple[float, ...]:
    if isinstance(value, str):
        value = _matched(r"(?s)(?!.*\.[a-z]{2}).*", value, "the numbers themselves, as in 0.4,0.5, and not a file")[0]
        value = re.split(r"\s*,\s*|\s+", value.strip("[]() "))
    if hasattr(value, "tolist"):  # an array or a tensor
        value = value.tolist()
    items = [value] if isinstance(value, Real) else value
    return tuple(each for item in items for each in (numbers(item) if isinstance(item, list) else [number(item)]))


def choice(*choices: str) -> Parser:
    def parse(value: Any) -> str:
        text = (value.__name__ if isinstance(value, type) else str(value)).removeprefix("torch.").lower()
        if text not in choices:
            raise ValueError("one of " + ", ".join(choices))
        return text

    return parse


def yes_or_no(value: Any) -> bool:
    return value if isinstance(value, bool) else choice("yes", "no")(value) == "yes"


def local(typed: str) -> str:
    """`s3://bucket/a` would otherwise be a folder named `s3:`. Pathlib leaves it one slash."""
    if ":/" in typed and _URL.match(typed) and ("://" in typed or not os.path.lexists(typed.partition("/")[0])):
        raise UsageError(
            f"{typed[:200]} is a URL, and URLs are not supported",
            "use a local path: copy the files, or mount the bucket",
        )
    return typed


def path(value: Any) -> str:
    return os.path.abspath(os.path.expanduser(local(os.fspath(value))))


def pattern(value: Any) -> str:
    return local(os.fspath(value))


def require_utf8(text: str, subject: str, hint: str = "rename it, for example with convmv") -> None:
    """Listings and manifests are JSON, which cannot hold other bytes."""
    try:
        text.encode()
    except UnicodeEncodeError:
        readable = os.fsencode(text).decode(errors="backslashreplace")
        raise CollateError(f"{subject} {readable} is not valid UTF-8", hint) from None


def missing_value(value: Any) -> float | str:
    """A number, or the text of a table's cell."""
    try:
        return number(value)
    except ValueError:
        word = r"(?i)(?![-+]?(nan|inf|infinity)$|(?!-?\d+,\d+$)[-.\d]+(, ?[-.\d]+)+$).+"  # -99,9 but not -99,-9
        return _matched(word, value, "one finite number, or a word such as ?")[0]


def name(value: Any) -> str:
    return _matched(NAME, value, "a name of letters, digits, _, . and -")[0]


def names(value: Any) -> tuple[str, ...]:
    if isinstance(value, Mapping):
        return tuple(f"{key}={'none' if name is None else name}" for key, name in value.items())
    return tuple(part.strip() for part in (value.split(",") if isinstance(value, str) else value))


def key(value: Any) -> str:
    return str(value) if isinstance(value, str | int) else ",".join(map(str, value))


def role(value: Any) -> str:
    """Columns, or none."""
    return "none" if (text := key(value)).strip().lower() == "none" else text


def axes(value: Any) -> str:
    parsed = parse_axes(str(value))
    if "T" not in parsed.letters:
        raise ValueError("axes that include T, for time")
    return parsed.text


def letters(value: Any) -> str:
    return _matched(r"[A-Z]+", value, "capital letters, one an axis")[0]


def per(value: Any) -> str:
    return "" if str(value).lower() == "none" else letters(value)


def size(value: Any) -> tuple[int, int]:
    text = "x".join(map(str, _many(value)))
    match = _matched(r"([1-9][0-9]{0,8})(?:[xX]([1-9][0-9]{0,8}))?", text, "a size such as 224 or 240x320 (HxW)")
    height, width = int(match[1]), int(match[2] or match[1])
    if height * width > limits.FRAME_PIXELS:
        raise ValueError(f"a size within the limit of {limits.FRAME_PIXELS:,} pixels a frame")
    return height, width


def resize(value: Any) -> Resize:
    if str(value).startswith("cover:"):
        first, *others = dict.fromkeys(map(size, value.removeprefix("cover:").split(",")))
        if len({Fraction(*each) for each in (first, *others)}) <= len(others):
            raise ValueError("sizes that differ in aspect, since each sequence gets the nearest")
        return Resize("cover", *first, tuple(others))
    return Resize("short" if str(value).strip().isdigit() else "exact", *size(value))


def fps(value: Any) -> float:
    expected = f"a rate above 0 and within the limit of {limits.FPS:,} fps, such as 10 or 30000/1001"
    rate = Fraction(_matched(r"[0-9]{1,20}(\.[0-9]{1,20}|/[1-9][0-9]{0,9})?", value, expected)[0])
    if not 0 < rate <= limits.FPS:
        raise ValueError(expected)
    return float(rate)


def byte_count(value: Any) -> int:
    expected = "a size such as 500MB, 1GB or 2GiB"
    match = _matched(r"(?i)([0-9]{1,15}(?:\.[0-9]{1,15})?) ?([KMGT]?)(i?)B?", value, expected)
    count = int(Fraction(match[1]) * (1024 if match[3] else 1000) ** _BYTE_UNITS[match[2].upper()])
    if not 0 < count < 1 << 60:
        raise ValueError(expected)
    return count


def _number_or_percent(value: Any) -> float:
    text = str(value).strip()
    return number(text.removesuffix("%")) / (100 if text.endswith("%") else 1)


def count_or_share(value: Any) -> float:
    """5 is five sequences; 10% and 0.1 are a tenth of them."""
    text = str(value).strip()
    if text.isdigit():
        return int(text)
    share = _number_or_percent(text)
    if not 0 <= share <= 1:
        raise ValueError("a count such as 20, or a share such as 10%")
    return share


def pair(separator: str, example: str) -> Parser:
    def parse(value: Any) -> tuple[int, int]:
        text = separator.join(map(str, _many(value)))
        match = _matched(rf"([0-9]{{1,12}}){separator}([0-9]{{1,12}})", text, f"two whole numbers, as in {example}")
        return int(match[1]), int(match[2])

    return parse


def shares(value: Any) -> tuple[tuple[str, float], ...]:
    """`train=0.8,val=0.2`, in the order given."""
    items = value.split(",") if isinstance(value, str) else value
    result = tuple(named(_number_or_percent)(items).items())
    if any(share <= 0 for _, share in result):
        raise ValueError("sizes above 0, as in train=0.8,val=0.2")
    return result


def time_splits(value: Any) -> tuple[tuple[str, float | str], ...]:
    """As `shares`, or `train=rest,val=28`, or `train=..2015,val=2016..`."""

    def size(text: Any) -> float | str:
        word = str(text).strip()
        return REST if word.lower() == REST else word if word.count("..") == 1 else shares({"size": text})[0][1]

    return tuple(named(size)(value.split(",") if isinstance(value, str) else value).items())


def window(value: Any) -> int | str | tuple[int, ...]:
    if value == "all":
        return "all"
    lengths = sorted(set(map(whole(1), value.split(",") if isinstance(value, str) else _many(value) or [0])))
    return tuple(lengths) if len(lengths) > 1 else lengths[0]


def sample(value: Any) -> str:
    return _matched(r"slide|first|segments|spread:[1-9][0-9]{0,8}", value, "slide, first, segments or spread:N")[0]


def pad(value: Any) -> float | str:
    if value in ("edge", "loop"):
        return str(value)
    try:
        return number(value)
    except ValueError:
        raise ValueError("a finite number, edge or loop") from None


def take(value: Any) -> tuple[str, int, int]:
    expected = "OUT=STREAM@A..B with A <= B, as in y=x@1..24"
    match = _matched(rf"({NAME})@([-+]?[0-9]{{1,12}})(?:\.\.([-+]?[0-9]{{1,12}}))?", value, expected)
    first, last = int(match[2]), int(match[3] or match[2])
    if first > last:
        raise ValueError(expected)
    return match[1], first, last


def device(value: Any) -> str:
    return _matched(r"cpu|(?!cpu)[a-z]{1,20}(:[0-9]{1,4})?", value, "cpu, cuda or cuda:N")[0]


def code(value: Any) -> str:
    """FILE.py:NAME, with the path made absolute; or MODULE:NAME, as a function is recorded too."""
    if callable(value):
        named = value if hasattr(value, "__qualname__") else type(value)
        return f"{named.__module__}:{named.__qualname__}"
    where, name = _matched(r"(.+\.py|\w+(?:\.\w+)*):(\w+)", os.fspath(value), "FILE.py:NAME or MODULE:NAME").groups()
    return f"{path(where) if where.endswith('.py') else where}:{name}"


def _split_name(item: Any) -> tuple[str | None, Any]:
    match = _NAMED.fullmatch(item.strip()) if isinstance(item, str) else None
    return (match[1], match[2]) if match else (None, item)


def lists(value: Any) -> tuple[tuple[str | None, str], ...]:
    """`[SPLIT=]FILE`, repeated."""
    items = value.items() if isinstance(value, Mapping) else map(_split_name, _many(value))
    return tuple((split and name(split), path(file)) for split, file in items)


def named(parse: Parser, default_name: str | None = None) -> Parser:
    """`NAME=VALUE`, repeated, or a dict."""

    def parse_all(value: Any) -> dict[str, Any]:
        if isinstance(value, Mapping):
            items: list[tuple[str | None, Any]] = [(None if k == EVERY else name(k), v) for k, v in value.items()]
        elif isinstance(value, list | tuple) and all(isinstance(item, str) for item in value):
            items = [_split_name(item) for item in value]
        else:
            # One value, which may itself be a list: mean=[0.5, 0.4, 0.3].
            items = [_split_name(value)]
        result: dict[str, Any] = {}
        for given, item in items:
            stream = given or default_name
            if stream is None:
                raise ValueError("NAME=VALUE")
            if stream in result:
                raise ValueError(f"one value for {given or 'all streams'}")
            result[stream] = parse(item)
        return result

    return parse_all


def per_stream(parse: Parser) -> Parser:
    return named(parse, EVERY)
