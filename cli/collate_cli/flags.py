"""Every flag's spelling and help. Values go to the library as typed; it alone checks them."""

from collections.abc import Collection
from inspect import Parameter
from typing import Annotated, Any, NamedTuple

import typer


class Flag(NamedTuple):
    name: str
    value: str  # how help shows its value; empty for a switch, and ending in * or + if it may be repeated
    help: str

    @property
    def keyword(self) -> str:
        return self.name.removeprefix("--").replace("-", "_")

    @property
    def repeats(self) -> bool:
        return self.value.endswith(("*", "+"))


Panels = dict[str, list[Flag]]

INPUT: Panels = {
    "Reading": [
        Flag("--root", "DIR", "Ids are paths relative to this folder. Default: the current one."),
        Flag("--stream", "NAME=PATTERN+", "One of several streams, joined on the {id} in each path or key."),
        Flag("--key", "KEY*", "The array, columns or video track to read; a,b,c joins several as channels."),
        Flag("--axes", "AXES*", "A letter an axis, as in THWC: T time, C channel, S sequences. T(C:3,W) unflattens."),
        Flag("--kind", "KIND*", "picture or array, where an array should not be taken for what it looks like."),
        Flag("--header", "yes|no*", "Whether a table's first row is a header, where that is in doubt."),
        Flag("--missing", "RULE*", "NaN and infinity: error (default), or mask to write 0 and add NAME_observed."),
        Flag("--missing-value", "V*", "Count this number, or this text in a table, as missing too."),
    ],
    "Time": [
        Flag("--time", "COLUMN*", "The clock, or its parts as in year,month,day; none takes rows as they are stored."),
        Flag("--series", "COLUMNS*", "Each value of these columns is a sequence; none for one series."),
        Flag("--every", "INTERVAL", "A regular clock, such as 15min, 1h, 1d, 1w or 1mo: a step is its rows' mean."),
        Flag("--join-time", "", "The files of a stream, or those that share an {id}, are one sequence."),
        Flag("--cut-gaps", "", "Windows start afresh after each hole or repeated time."),
        Flag("--allow-gaps", "", "Take rows, or a folder's frames, as they are, with holes and repeats."),
    ],
    "Pictures": [
        Flag("--fps", "F", "Resample video to this rate, by timestamps."),
        Flag(
            "--resize",
            "SIZE*",
            "S for the short side, HxW exactly, or cover:HxW. Several, as in cover:A,B, are buckets.",
        ),
        Flag("--crop", "SIZE*", "Centre crop to S or HxW, after the resize."),
        Flag("--color", "COLOR*", "rgb or gray. Default: rgb unless every input is a grey image."),
        Flag("--bits", "BITS*", "8 or 16. Default: 8 unless an image or an SDR video has more."),
        Flag("--hdr", "RULE", "tonemap (default) or keep."),
    ],
    "Lists, labels and splits": [
        Flag(
            "--list",
            "[SPLIT=]FILE+",
            "A table or JSON Lines of paths or ids, with labels and other columns; or FILE::KEY.",
        ),
        Flag("--columns", "NAMES", "A list's columns (path,label), or which is which (path=clip,from=start,to=stop)."),
        Flag("--rest", "SPLIT", "The split for sequences that no list names. Default: leave them out."),
        Flag("--label-from", "parent", "Label each sequence by the name of its folder."),
        Flag("--classes", "FILE", "Class names in order: name, or number name, a line."),
        Flag("--text", "NAME=PATTERN+", "Add a column from side files, such as captions."),
        Flag("--split", "SHARES", "Split by a hash of the id, as in train=0.8,val=0.2."),
        Flag("--split-seed", "N", "Another draw of --split. Default: 0."),
        Flag("--group-by", "GROUP", "A column, or a regular expression on the id, whose groups stay in one split."),
        Flag(
            "--split-time",
            "SIZES",
            "Split each sequence in shares or counts (train=rest,val=28), or by date (val=2016..2017).",
        ),
    ],
}
_STATISTICS = [
    Flag("--mean", "NUMBERS*", "One number, or one a channel; 0..1 for pictures."),
    Flag("--std", "NUMBERS*", "One number, or one a channel."),
    Flag("--stats", "FILE", "Adopt saved statistics: ours, a preprocessor_config.json, or LeRobot's stats.json."),
    Flag("--per", "AXES*", "The axes with their own statistics: C (default), NC, SC for each sequence, or none."),
    Flag("--stats-out", "FILE", "Save the statistics."),
]
_METHODS = "minmax, quantile, unit, signed, imagenet, kinetics, clip or none."
NORMALIZE: Panels = {"Normalizing": [Flag("--method", "METHOD*", f"zscore (default), {_METHODS}"), *_STATISTICS]}
PACK: Panels = {
    "Windows": [
        Flag("--window", "W", "Steps in a sample, or all. With several, as in 17,33, the longest that fits."),
        Flag("--dilation", "D", "Distance between the steps of a window. Default: 1."),
        Flag("--stride", "S", "Distance between window starts. Default: window x dilation."),
        Flag("--horizon", "H", "The next H steps become y."),
        Flag("--take", "OUT=STREAM@A..B+", "A tensor of the steps at these offsets from now. Needs --stride."),
        Flag("--sample", "HOW", "slide (default), first, spread:N or segments."),
        Flag("--short", "RULE", "A sequence shorter than a window: error (default), skip or pad."),
        Flag("--tail", "RULE", "Steps after the last whole window: drop (default) or pad."),
        Flag("--overhang", "A:B", "Windows may reach A steps before and B after a sequence, padded."),
        Flag("--pad", "FILL*", "A number (default 0, written after normalizing), edge or loop."),
        Flag("--context", "RULE", "With --split-time: split (default), or past to let inputs reach back."),
    ],
    "Normalizing": [Flag("--normalize", "METHOD*", f"Scale each channel: zscore, {_METHODS}"), *_STATISTICS],
    "Output": [
        Flag("--layout", "AXES*", "Axis order of a sample. Default: TCHW for pictures, else as stored with T first."),
        Flag("--dtype", "DTYPE*", "float32 (default when normalized), float16, bfloat16 or source."),
        Flag("--batch-size", "B", "Each shard holds whole batches of this size. Default: 32."),
        Flag("--drop-last", "", "Drop each split's last batch if it is short."),
        Flag("--shuffle", "", "Store each split's samples in one uniform random order."),
        Flag("--seed", "N", "The seed of --shuffle, and of a model's random numbers. Default: 0."),
        Flag("--shard-size", "SIZE", "The most bytes in a shard. Default: 1GB."),
        Flag("--store", "STORE", "windows (default): finished samples. frames: each step once. video: compressed."),
        Flag("--quality", "N", "The CRF of --store video, 0 to 51; lower is better and larger. Default: 21."),
        Flag("--encode", "FILE.py:NAME", "Store what a torch model returns for each batch. NAME(device) loads it."),
        Flag("--static", "NAME=FILE+", "An array of the whole dataset, stored once."),
        Flag("--dry-run", "", "Show counts, shapes and bytes, and write nothing."),
        Flag("--overwrite", "", "Replace a finished pack of another job."),
        Flag("--part", "I/N", "Write one share of the shards, for 0 <= I < N."),
        Flag("--finish", "", "Write the manifest once every part is done."),
    ],
}
RUN: Panels = {
    "Running": [
        Flag("--on-error", "RULE", "Bad data: fail (default), or skip the sequence and record why."),
        Flag("--max-skipped", "CAP", "The most that may be skipped: a count or a share. Default: 10%."),
        Flag("--device", "DEVICE", "cpu (default), cuda or cuda:N; with --encode, any device of torch's."),
        Flag("--decoder", "nvdec", "Trust the GPU's decoder with every file, although it hides damage."),
        Flag("--jobs", "N", "Cores to use. Default: all that this process may."),
        Flag("--ray", "ADDRESS", "Run on this Ray cluster; local starts one."),
        Flag("--timeout", "SECONDS", "A decoder that gives nothing for this long has hung. Default: 120."),
        Flag("--listing-out", "FILE", "Save the listing."),
    ]
}


# The help of `pack` opens with these.
COMMON = "window stride dilation horizon resize crop normalize label_from split store dtype dry_run"


def parameters(panels: Panels, common: Collection[str]) -> list[Parameter]:
    """The flags as parameters of a function, which is how Typer wants them."""
    result = []
    for panel, flags in panels.items():
        for flag in flags:
            kind: Any = bool if not flag.value else list[str] | None if flag.repeats else str | None
            option = typer.Option(
                flag.name,
                metavar=flag.value.removesuffix("+") or None,
                help=flag.help,
                rich_help_panel=None if flag.keyword in common else panel,
            )
            default = None if flag.value else False
            result.append(
                Parameter(flag.keyword, Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[kind, option])
            )
    return result
