"""From window options to takes, and the public `windows`."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import overload

from collate_core.spec import limits
from collate_core.spec.errors import UsageError
from collate_core.spec.keywords import parse_options
from collate_core.spec.options import PackOptions, for_stream
from collate_core.spec.windows import Take, Windows

_LONGEST_SPAN = 1 << 60  # steps are planned in int64


def take_offsets(options: PackOptions, streams: Collection[str], longest: int) -> dict[str, tuple[str, int, int]]:
    """Each tensor's stream and its first and last offsets from "now"."""
    for name, (stream, _, _) in options.take.items():
        if stream not in streams:
            raise UsageError(f"--take {name} names a stream {stream!r}", "the streams are: " + ", ".join(streams))
    if options.take:
        return options.take
    window = options.window if isinstance(options.window, int) else -(-longest // options.dilation)
    takes = {stream: (stream, 1 - window, 0) for stream in streams}
    for stream in streams if options.horizon else ():
        name = "y" if len(streams) == 1 else f"{stream}_y"
        if name in takes:
            raise UsageError(f"--horizon makes a tensor {name!r}, which is also a stream", "rename that stream")
        takes[name] = (stream, 1, options.horizon)
    return takes


def describe_windows(options: PackOptions, offsets: dict[str, tuple[str, int, int]]) -> Windows:
    earliest = min(first for _, first, _ in offsets.values())
    takes = {
        name: Take(stream, first - earliest, last - first + 1, for_stream(options.pad, name, stream) or 0.0)
        for name, (stream, first, last) in offsets.items()
    }
    masked = "pad" in (options.short, options.tail) or options.window == "all" or bool(options.overhang or options.pad)
    described = Windows(takes, options.dilation, options.sample == "segments", masked)
    limits.enforce("a window's span", described.span, _LONGEST_SPAN, "steps", "lower --dilation", UsageError)
    return described


def stride_of(options: PackOptions) -> int:
    return options.stride or (options.window if isinstance(options.window, int) else 1) * options.dilation


@dataclass(frozen=True)
class _Ranges(Sequence[range]):
    starts: range
    span: int
    dilation: int

    def __len__(self) -> int:
        return len(self.starts)

    @overload
    def __getitem__(self, index: int) -> range: ...
    @overload
    def __getitem__(self, index: slice) -> "_Ranges": ...
    def __getitem__(self, index: int | slice) -> "range | _Ranges":
        start = self.starts[index]
        if isinstance(start, range):
            return _Ranges(start, self.span, self.dilation)
        return range(start, start + self.span, self.dilation)


def windows(
    length: int, window: int, stride: int | None = None, dilation: int = 1, horizon: int = 0
) -> Sequence[range]:
    """The steps of each whole window, as `pack` cuts them. A range ends with its `horizon` target steps.

    >>> [list(steps) for steps in windows(9, window=2, dilation=2)]
    [[0, 2], [4, 6]]
    """
    options = parse_options("pack", {"window": window, "stride": stride, "dilation": dilation, "horizon": horizon}).pack
    options.check()
    if length < 0:
        raise UsageError(f"a length of {length} is not valid", "expected 0 or more")
    span = describe_windows(options, take_offsets(options, ["x"], length)).span
    return _Ranges(range(0, length - span + 1, stride_of(options)), span, dilation)
