"""Every option, checked in this one place for both the command line and Python.

A keyword has its flag's name, with underscores. An option that was not given is None or empty, so that a flag that
contradicts a listing can be told from a default.
"""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, NoReturn, TypeVar

from msgspec import Struct

from collate_core.spec import parsing as p
from collate_core.spec.errors import UsageError
from collate_core.spec.parsing import EVERY
from collate_core.spec.pictures import Resize
from collate_core.spec.sequences import Reading
from collate_core.spec.statistics import Statistics
from collate_core.system import quotas

T = TypeVar("T")
TIMEOUT = 120
QUALIFIERS = {"split_seed": "split", "group_by": "split", "columns": "list", "rest": "list"}  # each needs the other


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def for_stream(values: Mapping[str, T], *names: str) -> T | None:
    """The value given for the first of these names that has one, or else for every stream."""
    return next((values[name] for name in (*names, EVERY) if name in values), None)


def _refuse(message: str, hint: str) -> NoReturn:
    raise UsageError(message, hint)


class InputOptions(Struct, frozen=True, omit_defaults=True):
    """What to read and how. A listing records these."""

    root: str | None = None
    key: dict[str, str] = {}
    axes: dict[str, str] = {}
    kind: dict[str, Literal["picture", "array"]] = {}
    stream: dict[str, str] = {}
    header: dict[str, bool] = {}
    time: dict[str, str] = {}
    series: dict[str, str] = {}
    every: str | None = None
    join_time: bool = False
    allow_gaps: bool = False
    cut_gaps: bool = False
    fps: float | None = None
    list: tuple[tuple[str | None, str], ...] = ()  # (split, file)
    columns: tuple[str, ...] = ()
    rest: str | None = None
    label_from: Literal["parent"] | None = None
    classes: str | None = None
    text: dict[str, str] = {}
    split: tuple[tuple[str, float], ...] = ()
    split_seed: int | None = None
    group_by: str | None = None
    split_time: tuple[tuple[str, float | str], ...] = ()  # a size, the rest, or a range of the clock
    resize: dict[str, Resize] = {}
    crop: dict[str, tuple[int, int]] = {}
    color: dict[str, Literal["rgb", "gray"]] = {}
    bits: dict[str, Literal["8", "16"]] = {}
    hdr: Literal["tonemap", "keep"] | None = None
    missing: dict[str, Literal["error", "mask"]] = {}
    missing_value: dict[str, float | str] = {}

    def reading(self, stream: str) -> Reading:
        given: dict[str, Any] = {
            name: for_stream(getattr(self, name), stream)
            for name in ("key", "axes", "kind", "header", "time", "series")
        }
        mark, prefix = for_stream(self.missing_value, stream), f"{stream}=" * (len(self.stream) > 1)
        return Reading(**given, missing_text=mark if isinstance(mark, str) else None, prefix=prefix)

    def check(self) -> None:
        if self.split and self.split_time:
            _refuse("--split and --split-time both declare splits", "keep one of them")
        if self.split and abs(sum(share for _, share in self.split) - 1) > 1e-6:
            _refuse("the shares of --split do not add up to 1", "write them as in train=0.8,val=0.2")
        if self.allow_gaps and self.cut_gaps:
            _refuse("--allow-gaps and --cut-gaps contradict each other", "keep one of them")
        sizes = [size for _, size in self.split_time if not isinstance(size, str)]
        words = [size for _, size in self.split_time if isinstance(size, str)]
        if words not in ([], [p.REST]) and (sizes or p.REST in words):
            _refuse(
                "--split-time has either ranges alone, or sizes with one rest at most",
                "write train=..2015,val=2016.. or train=rest,val=28",
            )
        if sum(sizes) > 1 + 1e-6 and not all(size == int(size) for size in sizes):
            _refuse("--split-time is neither shares of 1 nor whole step counts", "write train=0.7,val=0.3 or train=700")
        for name, needs in QUALIFIERS.items():
            if getattr(self, name) not in (None, ()) and not getattr(self, needs):
                _refuse(f"{flag(name)} does nothing without {flag(needs)}", f"add {flag(needs)}, or drop it")


class RunOptions(Struct, frozen=True, omit_defaults=True):
    """Where and how a job runs."""

    on_error: Literal["fail", "skip"] | None = None
    max_skipped: int | float | None = None  # an int is a count, a float a share
    device: str = "cpu"
    decoder: Literal["nvdec"] | None = None
    jobs: int | None = None
    ray: str | None = None
    timeout: int | None = None

    @property
    def cores(self) -> int:
        return self.jobs or quotas.cores()

    @property
    def patience(self) -> int:
        """The seconds after which a silent decoder has hung."""
        return self.timeout or TIMEOUT

    @property
    def forks(self) -> bool:
        """One job runs in its caller's process, unless it is to outlive a decoder that hangs or crashes."""
        return self.jobs != 1 or self.device != "cpu" or any((self.timeout, self.on_error == "skip", self.max_skipped))

    def check(self) -> None:
        if self.max_skipped is not None and self.on_error == "fail":
            _refuse("--max-skipped does nothing with --on-error fail", "use --on-error skip")
        if self.decoder and self.device == "cpu":
            _refuse("--decoder nvdec does nothing without a GPU", "add --device cuda, or drop it")


class NormalizeOptions(Struct, frozen=True, omit_defaults=True):
    method: dict[str, str] = {}
    mean: dict[str, tuple[float, ...]] = {}
    std: dict[str, tuple[float, ...]] = {}
    stats: str | Statistics | None = None  # a file, or what `fit_stats` returned
    per: dict[str, str] = {}

    def check(self) -> None:
        if self.mean.keys() != self.std.keys():
            _refuse("--mean and --std must be given together, for the same streams", "add the one that is missing")
        if any(value <= 0 for values in self.std.values() for value in values):
            _refuse(
                "--std holds a value of 0 or less, which cannot scale anything", "give 1 to leave a channel unscaled"
            )
        if self.stats and self.mean:
            _refuse("--stats and --mean both give statistics", "keep one of them")


class PackOptions(Struct, frozen=True, omit_defaults=True):
    """What goes into a pack. Its manifest records these."""

    window: int | Literal["all"] | tuple[int, ...] | None = None  # several are ascending
    dilation: int = 1
    stride: int | None = None
    horizon: int = 0
    take: dict[str, tuple[str, int, int]] = {}
    sample: str = "slide"
    short: Literal["error", "skip", "pad"] = "error"
    tail: Literal["drop", "pad"] = "drop"
    overhang: tuple[int, int] | None = None
    pad: dict[str, float | Literal["edge", "loop"]] = {}
    context: Literal["split", "past"] = "split"
    static: dict[str, str] = {}
    layout: dict[str, str] = {}
    dtype: dict[str, str] = {}
    batch_size: int = 32
    drop_last: bool = False
    shuffle: bool = False
    seed: int = 0
    shard_size: int = 1_000_000_000
    store: Literal["windows", "frames", "video"] = "windows"
    quality: int | None = None
    encode: str | None = None

    def taken(self, streams: Iterable[str]) -> list[str]:
        """Those of these streams that samples hold."""
        named = {stream for stream, _, _ in self.take.values()}
        return [name for name in streams if name in named or not named]

    def check(self) -> None:
        slides = self.sample == "slide" and self.window != "all"
        if self.take and (self.window or self.horizon):
            _refuse("--take replaces --window and --horizon", "write each tensor as a --take, as in x=x@-15..0")
        if not self.take and not self.window:
            _refuse("no window was given", "add --window N, --window all, or --take")
        if self.take and slides and not self.stride:
            _refuse("--take needs --stride", "add --stride 1 for every window")
        if self.window == "all" and (self.horizon or self.sample != "slide"):
            _refuse("--window all takes each sequence whole", "drop --horizon and --sample, or give --window N")
        if self.sample == "segments" and (self.take or self.horizon or self.dilation > 1):
            _refuse("--sample segments chooses its own steps", "drop --take, --horizon and --dilation")
        if not slides and (self.stride or self.overhang or self.tail == "pad" or self.context == "past"):
            _refuse(
                "--stride, --overhang, --tail pad and --context past need a sliding window",
                "drop them, or use --window N with --sample slide",
            )
        if self.encode and self.store != "windows":
            _refuse("--encode stores what the model returns for each window", "drop --store")
        if self.seed and not (self.shuffle or self.encode):
            _refuse("--seed does nothing without --shuffle", "add --shuffle, or drop it")
        if "__metadata__" in self.static:
            _refuse("a --static array is named '__metadata__', which safetensors reserves", "choose another name")


class WriteOptions(Struct, frozen=True):
    """How a pack gets to disk. None of these changes its bytes."""

    dry_run: bool = False
    overwrite: bool = False
    part: tuple[int, int] | None = None
    finish: bool = False

    def check(self) -> None:
        if self.part and self.part[0] >= self.part[1]:
            _refuse(f"--part {self.part[0]}/{self.part[1]} does not exist", "parts count from 0: I/N needs I < N")
        if self.part and self.finish:
            _refuse("--part and --finish are separate runs", "run every part, and then --finish")


class SideFiles(Struct, frozen=True):
    listing_out: str | None = None
    stats_out: str | None = None

    def check(self) -> None:
        if self.listing_out and self.listing_out == self.stats_out:
            _refuse("--listing-out and --stats-out name one file", "give each its own")


class Options(Struct, frozen=True):
    inputs: InputOptions
    run: RunOptions
    normalize: NormalizeOptions
    pack: PackOptions
    write: WriteOptions
    files: SideFiles

    def check(self) -> None:
        # Not the windows, which are checked when they are planned: `pack --finish` may come without any.
        for group in (self.inputs, self.run, self.normalize, self.write, self.files):
            group.check()
        run, encode = self.run, self.pack.encode
        if run.device.partition(":")[0] not in ("cpu", "cuda") and (run.ray or not encode):
            _refuse(
                f"--device {run.device} is not valid",
                "expected cpu, cuda or cuda:N; others need --encode, without --ray",
            )
        if run.decoder and encode:
            _refuse("with --encode the GPU runs the model, and the CPU decodes", "drop --decoder")
