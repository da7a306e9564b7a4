"""The keywords of `scan`, `normalize` and `pack`: the Python values that each takes, and the parser that checks it.

Each also takes the text of its flag, which `docs/flags.md` explains.
"""

import difflib
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, Literal, TypeAlias, TypedDict, TypeVar, get_args

import msgspec

from collate_core.spec import parsing as p
from collate_core.spec.errors import CollateError, UsageError
from collate_core.spec.intervals import Every
from collate_core.spec.options import Options, SideFiles, flag
from collate_core.spec.statistics import Statistics

T = TypeVar("T")
Path = str | os.PathLike[str]
# One value; or, to set some streams, a dict or NAME=VALUE texts.
PerStream: TypeAlias = Mapping[str, T] | Sequence[str] | T | None
Named: TypeAlias = str | Sequence[str] | Mapping[str, T] | None
Size = int | str | tuple[int, int]
Method = Literal["zscore", "minmax", "quantile", "unit", "signed", "imagenet", "kinetics", "clip", "none"]

_File = Annotated[Path | None, p.path]
_Switch = Annotated[bool, bool]
_Positive = Annotated[int | str | None, p.whole(1)]
_Seed = Annotated[int | str | None, p.whole(0, 2**32 - 1)]
_Patterns = Annotated[Named[Path], p.named(p.pattern)]
_Shares = Annotated[Named[float], p.shares]
_Columns = Annotated[PerStream[str | int | Sequence[str]], p.per_stream(p.role)]
_Numbers = Annotated[Any, p.per_stream(p.numbers)]  # a number, a sequence, an array or a tensor; or a dict of them
_Methods = Annotated[PerStream[Method | str], p.per_stream(p.choice(*get_args(Method)))]


class ScanKeywords(TypedDict, total=False):
    root: _File
    stream: _Patterns
    key: Annotated[PerStream[str | int | Sequence[str]], p.per_stream(p.key)]
    axes: Annotated[PerStream[str], p.per_stream(p.axes)]
    kind: Annotated[PerStream[str], p.per_stream(p.choice("picture", "array"))]
    header: Annotated[PerStream[bool | str], p.per_stream(p.yes_or_no)]
    time: _Columns
    series: _Columns
    every: Annotated[str | float | None, lambda value: str(Every.parse(value))]
    join_time: _Switch
    allow_gaps: _Switch
    cut_gaps: _Switch
    missing: Annotated[PerStream[str], p.per_stream(p.choice("error", "mask"))]
    missing_value: Annotated[PerStream[float | str], p.per_stream(p.missing_value)]
    fps: Annotated[float | str | None, p.fps]
    resize: Annotated[PerStream[Size], p.per_stream(p.resize)]
    crop: Annotated[PerStream[Size], p.per_stream(p.size)]
    color: Annotated[PerStream[str], p.per_stream(p.choice("rgb", "gray"))]
    bits: Annotated[PerStream[int | str], p.per_stream(p.choice("8", "16"))]
    hdr: Annotated[Literal["tonemap", "keep"] | None, p.choice("tonemap", "keep")]
    list: Annotated[Path | Sequence[Path] | Mapping[str, Path] | None, p.lists]
    columns: Annotated[Named[str | None], p.names]
    rest: Annotated[str | None, p.name]
    label_from: Annotated[Literal["parent"] | None, p.choice("parent")]
    classes: _File
    text: _Patterns
    split: _Shares
    split_seed: _Seed
    group_by: Annotated[str | None, str]
    split_time: Annotated[Named[float | str], p.time_splits]
    on_error: Annotated[Literal["fail", "skip"] | None, p.choice("fail", "skip")]
    max_skipped: Annotated[float | str | None, p.count_or_share]
    device: Annotated[object, p.device]  # a text, or a torch.device
    decoder: Annotated[Literal["nvdec"] | None, p.choice("nvdec")]
    jobs: Annotated[int | str | None, p.whole(1, 1024)]
    ray: Annotated[str | None, str]
    timeout: _Positive
    listing_out: _File


class FitKeywords(ScanKeywords, total=False):
    mean: _Numbers
    std: _Numbers
    stats: Annotated[Path | Statistics | None, lambda value: value if isinstance(value, Statistics) else p.path(value)]
    per: Annotated[PerStream[str], p.per_stream(p.per)]
    stats_out: _File


class NormalizeKeywords(FitKeywords, total=False):
    method: _Methods


class PackKeywords(FitKeywords, total=False):
    normalize: _Methods
    window: Annotated[int | str | Sequence[int] | None, p.window]
    dilation: _Positive
    stride: _Positive
    horizon: Annotated[int | str | None, p.whole(0)]
    take: Annotated[Named[str], p.named(p.take)]
    sample: Annotated[str | None, p.sample]
    short: Annotated[Literal["error", "skip", "pad"] | None, p.choice("error", "skip", "pad")]
    tail: Annotated[Literal["drop", "pad"] | None, p.choice("drop", "pad")]
    overhang: Annotated[str | tuple[int, int] | None, p.pair(":", "1:7")]
    pad: Annotated[PerStream[float | str], p.per_stream(p.pad)]
    context: Annotated[Literal["split", "past"] | None, p.choice("split", "past")]
    layout: Annotated[PerStream[str], p.per_stream(p.letters)]
    # A name, or a type of NumPy's or torch's.
    dtype: Annotated[object, p.per_stream(p.choice("float32", "float16", "bfloat16", "source"))]
    batch_size: _Positive
    drop_last: _Switch
    shuffle: _Switch
    seed: _Seed
    shard_size: Annotated[int | str | None, p.byte_count]
    store: Annotated[Literal["windows", "frames", "video"] | None, p.choice("windows", "frames", "video")]
    quality: Annotated[int | str | None, p.whole(0, 51)]
    encode: Annotated[Path | Callable[[Any], Callable[[dict[str, Any]], Any]] | None, p.code]
    static: Annotated[Named[Path], p.named(p.path)]
    dry_run: _Switch
    overwrite: _Switch
    part: Annotated[str | tuple[int, int] | None, p.pair("/", "0/8")]
    finish: _Switch


# By command, the parser of each keyword that it takes.
PARSERS: dict[str, dict[str, p.Parser]] = {
    command: {name: kind.__metadata__[0] for name, kind in keywords.__annotations__.items()}
    for command, keywords in (("scan", ScanKeywords), ("normalize", NormalizeKeywords), ("pack", PackKeywords))
}


def parse_options(command: str, given: Mapping[str, Any]) -> Options:
    known, values = PARSERS[command], {}
    for keyword, value in given.items():
        if keyword not in known:
            near = difflib.get_close_matches(keyword, known, 1)
            raise UsageError(f"{command} has no option {keyword!r}", f"did you mean {near[0]}?" if near else "")
        if value is None:
            continue
        try:
            parsed = values["method" if keyword == "normalize" else keyword] = known[keyword](value)
            if keyword not in SideFiles.__struct_fields__:
                msgspec.json.encode(parsed)
        except CollateError:
            raise
        except UnicodeEncodeError as problem:
            p.require_utf8(problem.object, flag(keyword), "type it in UTF-8, and rename any file that is named so")
        except (ValueError, TypeError) as problem:
            typed = " ".join(map(str, value)) if isinstance(value, list) else value
            expected = problem if isinstance(problem, ValueError) else "text, as on the command line"
            raise UsageError(f"{flag(keyword)} {typed} is not valid", f"expected {expected}") from None
    groups = Options.__annotations__.values()
    options = Options(*(group(**{f: values[f] for f in group.__struct_fields__ if f in values}) for group in groups))
    options.check()
    return options
