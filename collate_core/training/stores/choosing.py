"""Which window each sample of a frames or a video store is. Windows are cut by the code that `pack` cuts them with."""

from itertools import pairwise
from typing import Any, NamedTuple

import msgspec
import numpy as np

from collate_core.plan.breaks import GAP_FLAGS, refuse_crossing, stretches
from collate_core.plan.rows import Rows, as_packed
from collate_core.plan.samples import Group, Samples, cut_samples
from collate_core.plan.steps import sample_steps
from collate_core.spec.clocks import Breaks
from collate_core.spec.errors import UsageError
from collate_core.spec.manifest import BREAK_SEQUENCE, BREAK_STEP, Manifest, keeping_own_sizes
from collate_core.spec.options import PackOptions
from collate_core.spec.runs import bounds_of
from collate_core.spec.sequences import shown
from collate_core.spec.windows import Windows
from collate_core.training.asked import Asked
from collate_core.training.gathering import column
from collate_core.training.packs import Packs
from collate_core.training.shards import Selection
from collate_core.training.stores.index import Arrays


class Chosen(NamedTuple):
    """Each array has an entry a sample."""

    line: np.ndarray
    window: np.ndarray  # position among the chooser's `windows`
    rank: np.ndarray  # among the windows of its sequence, where they are cut here
    start: np.ndarray
    low: np.ndarray  # with `begin` and `end`, the steps that it may hold
    begin: np.ndarray
    end: np.ndarray


class ListedWindows:
    """Those that the shards list."""

    def __init__(self, packs: Packs, pack: int, index: Arrays) -> None:
        self._table, self._index = packs.listed([pack]), index
        self.windows = [bucket.windows for bucket in packs.manifests[pack].by_bucket()]
        self.bounds = self._table.bounds  # the samples between two of these have one shape
        self._buckets = np.array([shard.bucket for shard in packs.shards.entries])

    def at(self, samples: np.ndarray, draws: np.ndarray) -> Chosen:
        rows = Selection(self._table, samples[:, None])
        lines, starts = column(rows, "sequence"), column(rows, "start")
        limits = (self._index[name][lines] for name in ("low", "begin", "end"))
        return Chosen(lines, self._buckets[rows.numbers[:, 0]], np.zeros_like(lines), starts, *limits)


class PlannedWindows:
    def __init__(self, rows: Rows) -> None:
        self._rows, self.windows, self.bounds = rows, [group.windows for group in rows.samples.groups], rows.bounds

    def at(self, samples: np.ndarray, draws: np.ndarray) -> Chosen:
        plan, samples = self._rows.samples, self._rows.holding(samples)
        owners, starts = plan.at(samples)
        return Chosen(
            plan.line[owners], plan.group[owners], samples - plan.bounds[owners], starts, *plan.limits(owners)
        )


class RandomWindows:
    """One of each sequence, from any start that the window fits at."""

    def __init__(self, plan: Samples) -> None:
        plan = self._plan = plan.taken(np.flatnonzero(plan.count))
        self.windows, self._first, room = [group.windows for group in plan.groups], plan.first, plan.room.copy()
        for windows, entries in zip(self.windows, plan.entries, strict=True):
            if windows.segments:
                # The steps keep their spacing and move together, as far as the sequence allows.
                begin, end, take = plan.begin[entries], plan.end[entries], next(iter(windows.takes.values()))
                steps, _ = sample_steps(windows, take, begin, begin, begin, end)
                self._first = plan.begin
                room[entries] = np.where(end - begin > take.length, end - 1 - np.ptp(steps, 1) - begin, 0)
        heads = np.flatnonzero(np.diff(plan.line, prepend=-1) | np.diff(plan.group, prepend=-1))
        self._starts = bounds_of(room + 1)  # all that there are, numbered through the entries
        self._own = self._starts[np.append(heads, len(room))]
        self.bounds = plan.group[heads].searchsorted(np.arange(len(plan.groups) + 1))

    def at(self, samples: np.ndarray, draws: np.ndarray) -> Chosen:
        plan, drawn = self._plan, self._own[samples] + draws % (self._own[samples + 1] - self._own[samples])
        owners = self._starts.searchsorted(drawn, "right") - 1
        starts = self._first[owners] + drawn - self._starts[owners]
        return Chosen(plan.line[owners], plan.group[owners], np.zeros_like(starts), starts, *plan.limits(owners))


Chooser = ListedWindows | PlannedWindows | RandomWindows


def chooser_for(packs: Packs, pack: int, index: Arrays, asked: Asked) -> Chooser:
    manifest = packs.manifests[pack]
    own_sizes = bool(keeping_own_sizes([each.streams for each in manifest.buckets]))
    heeded = BREAK_STEP in index and not manifest.options.get("allow_gaps")
    if not (asked.recuts or asked.has_views or own_sizes or manifest.video or heeded):
        return ListedWindows(packs, pack, index)
    options = _options(manifest, asked, packs.folders[pack])
    steps = _stored_steps(manifest, packs.splits[pack], index)
    # Pictures of their own sizes are bound for a crop, so they need not come by size.
    if manifest.buckets and (not own_sizes or (options.drop_last and not asked.recuts)):
        sizes = {tuple(bucket.streams.values()): bucket.streams for bucket in manifest.buckets}
        places = {size: place for place, size in enumerate(sizes)}
        kinds = np.array([places[tuple(bucket.streams.values())] for bucket in manifest.buckets])
        steps = steps.divided(kinds[index["bucket"][steps.line]], [{"streams": each} for each in sizes.values()])
    breaks = Breaks(index[BREAK_SEQUENCE], index[BREAK_STEP]) if heeded else None
    cuts = manifest.options.get("cut_gaps") or asked.windows == "random"
    plan, short = cut_samples(stretches(steps, breaks) if breaks and cuts else steps, options)
    short &= ~plan.broken | ~plan.count.any()

    def id_of(line: int) -> str:
        return f"{packs.sequence(packs.sequence_bounds[pack] + line)['id']} in {shown(packs.folders[pack])}"

    if breaks and not cuts:
        refuse_crossing(
            plan, breaks, lambda line, step: f"{id_of(line)} has one before step {step:,}", f"pack it with {GAP_FLAGS}"
        )
    if options.window == "all" and not asked.dilation:  # as long as the longest of any split
        plan = plan.divided(plan.group, [{"windows": manifest.windows}])
    if options.short != "pad" and (not plan.count.any() or (short.any() and options.short == "error")):
        entry = int(short.argmax())
        raise UsageError(
            f"{id_of(plan.line[entry])} has {plan.end[entry] - plan.begin[entry]:,} steps, "
            f"but a window spans {plan.groups[plan.group[entry]].windows.span:,}",
            "shorten the window, or make the pack with --short pad" + " or --short skip" * bool(plan.count.any()),
        )
    if asked.windows == "random":
        return RandomWindows(plan)
    return PlannedWindows(Rows(plan) if asked.recuts else as_packed(plan, options))


def _stored_steps(manifest: Manifest, split: str, index: Arrays) -> Samples:
    """The steps of a split's sequences, for windows to be cut from."""
    line = np.flatnonzero(index["split"] == list(manifest.splits).index(split))
    low, begin, end = (index[name][line] for name in ("low", "begin", "end"))
    group, count = Group(split, manifest.streams, Windows.of_steps(manifest.windows.streams)), end - begin
    return Samples((group,), np.zeros_like(line), line, low, begin, end, begin, count, count - 1, np.ones_like(line))


def _options(manifest: Manifest, asked: Asked, folder: str) -> PackOptions:
    """The pack's own, but for what is asked."""
    options = msgspec.convert(manifest.options, PackOptions)
    if asked.window and (options.take or options.horizon):
        raise UsageError(
            f"window= sets the length of every tensor, but {shown(folder)} has "
            + ("takes" if options.take else "a horizon"),
            "leave out window=, or pack again with other lengths",
        )
    changes: dict[str, Any] = {"window": asked.window or options.window, "dilation": asked.dilation or options.dilation}
    if asked.stride or ((asked.window or asked.dilation) and not options.take):
        changes["stride"] = asked.stride
    if asked.stride or asked.windows.startswith("spread:"):
        changes["sample"] = "slide" if asked.stride else asked.windows
    options = msgspec.structs.replace(options, **changes)
    if options.window == "all" and "sample" in changes:
        raise UsageError(f"{shown(folder)} takes each sequence whole", "add window=N")
    if options.sample == "segments" and options.dilation > 1:
        raise UsageError(
            f"{shown(folder)} has segments, which choose their own steps", "add stride=, or drop dilation="
        )
    return options


class Choice:
    """The samples of all packs, one pack's after another's. A window with several crops is that many samples."""

    def __init__(self, packs: Packs, indexes: list[Arrays], asked: Asked) -> None:
        self._choosers = [chooser_for(packs, pack, index, asked) for pack, index in enumerate(indexes)]
        self._samples = bounds_of(np.array([each.bounds[-1] for each in self._choosers]))
        self._windows = bounds_of(np.array([len(each.windows) for each in self._choosers]))
        self._lines, self._crops = packs.sequence_bounds, asked.crops
        self.windows = _agreed(packs, [each.windows for each in self._choosers], asked)
        edges = np.concatenate([each.bounds + at for each, at in zip(self._choosers, self._samples, strict=False)])
        self.runs = [range(a, b) for a, b in pairwise((edges * self._crops).tolist()) if a < b]

    def at(self, samples: np.ndarray, draws: np.ndarray | None) -> Chosen:
        """Here a `rank` counts each crop."""
        draws = np.zeros(len(samples), np.int64) if draws is None else draws
        if len(self._choosers) == self._crops == 1:
            return Chosen(*np.array(self._choosers[0].at(samples, draws), np.int64))
        samples, crops = np.divmod(samples, self._crops)
        packs, fields = self._samples.searchsorted(samples, "right") - 1, np.empty((7, len(samples)), np.int64)
        for pack in set(packs.tolist()):
            mine = packs == pack
            line, window, *rest = self._choosers[pack].at(samples[mine] - self._samples[pack], draws[mine])
            fields[:, mine] = line + self._lines[pack], window + self._windows[pack], *rest
        chosen = Chosen(*fields)
        return chosen._replace(rank=chosen.rank * self._crops + crops)


def _agreed(packs: Packs, windows: list[list[Windows]], asked: Asked) -> list[Windows]:
    """Those of all packs. One that never pads takes on the padding of the others, so that all samples have masks."""
    model = next((each[0] for each in windows if each[0].masked), windows[0][0])

    def padded(own: Windows) -> Windows:
        takes = {name: msgspec.structs.replace(take, pad=model.takes[name].pad) for name, take in own.takes.items()}
        return own if own.masked else msgspec.structs.replace(own, takes=takes, masked=model.masked)

    joined = [list(map(padded, each)) for each in windows]
    for pack, each in enumerate(joined):
        if not packs.share_windows(pack, each[0], joined[0][0], bool(asked.window)):
            raise packs.mismatch(pack, "windows", "give window= and dilation=, or pack them with the same flags")
    return [own for each in joined for own in each]
