"""The commands. Each imports what it needs when it runs, so that `--help` stays quick."""

import contextlib
import inspect as introspect
import os
import stat
import sys
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Annotated, Any, TypeVar

import typer

import collate_core
from collate_cli import flags
from collate_cli.progress import showing_progress
from collate_cli.terminal import counted, say

F = TypeVar("F", bound=Callable[..., None])
_STAR = "Flags marked * may be repeated as STREAM=VALUE, to set one stream."


def _examples(*lines: str, after: str = "") -> str:
    return "\n\n".join([after, "Examples:", *(f"$ {line}" for line in lines)]).lstrip()


app = typer.Typer(
    name="collate-tool",
    help="Turn videos, frames and arrays into normalized, windowed, sharded safetensors.",
    epilog=_examples(
        "collate-tool pack clips --resize 224 --crop 224 --normalize imagenet --window 16",
        "find clips -name '*.mp4' | collate-tool normalize | collate-tool pack --window 16",
    ),
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Paths = Annotated[
    list[str] | None,
    typer.Argument(metavar="[PATH]...", help="Files, folders, globs or a listing. None, or -: read them from stdin."),
]
Pack = Annotated[str, typer.Argument(metavar="PACK", help="The pack's folder.")]
_piping = partial(typer.Option, rich_help_panel="Pipes and messages")
Null = Annotated[bool, _piping("-0", "--null", help="Paths on stdin are separated by NUL, as from find -print0.")]
Quiet = Annotated[bool, _piping("-q", "--quiet", help="Show no progress and no summary.")]
Json = Annotated[bool, _piping("--json", help="Print the report on stdout, as JSON.")]


def _taking(*groups: flags.Panels, common: Sequence[str] = ()) -> Callable[[F], F]:
    """Put these flags in the place of a command's **keywords."""

    def decorate(command: F) -> F:
        signature = introspect.signature(command)
        own = [each.replace(kind=each.KEYWORD_ONLY) for each in list(signature.parameters.values())[:-1]]
        added = [parameter for panels in groups for parameter in flags.parameters(panels, common)]
        added.sort(key=lambda each: [*common, each.name].index(each.name))
        ordered = sorted(own + added, key=lambda each: each.name in ("json", "null", "quiet"))  # as help shows them
        command.__signature__ = signature.replace(parameters=ordered)  # type: ignore[attr-defined]
        return command

    return decorate


def _show_version(asked: bool) -> None:
    if asked:
        print(f"collate-tool {collate_core.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    pass


def _given(paths: list[str] | None, null: bool, keywords: dict[str, Any]) -> Any:
    from collate_core.jobs.inputs.given import Piped
    from collate_core.spec.options import TIMEOUT

    keywords["timeout"] = keywords["timeout"] or TIMEOUT  # the command always outlives its decoders

    if paths and paths != ["-"]:
        return paths
    if not paths:
        bare_finish = keywords.get("finish") and not (keywords["window"] or keywords["take"])
        mode = os.fstat(0).st_mode
        # With --list or --stream there may be no stdin to wait for; but what is piped in is never ignored.
        piped = stat.S_ISFIFO(mode) or stat.S_ISREG(mode)
        if bare_finish or stat.S_ISCHR(mode) or (not piped and (keywords["list"] or keywords["stream"])):
            return None
    return Piped(sys.stdin.buffer, b"\0" if null else b"\n")


def _list(job: str, paths: list[str] | None, null: bool, quiet: bool, keywords: dict[str, Any]) -> None:
    from collate_cli import summaries
    from collate_core.disk.listing_file import listing_lines

    with showing_progress(quiet) as progress:
        listing = getattr(collate_core, job)(_given(paths, null, keywords), progress=progress, **keywords)
    if sys.stdout.isatty():
        summaries.show_listing_table(listing)
    if not quiet:
        summaries.show_listing_summary(listing, normalized=job == "normalize")
    if not sys.stdout.isatty():
        _print(listing_lines(listing))


def _print(pieces: Iterable[bytes]) -> None:
    # A reader that has seen enough, such as `head`, is no failure.
    with contextlib.suppress(BrokenPipeError), open(sys.stdout.fileno(), "wb", closefd=False) as stdout:
        stdout.writelines(pieces)


def _print_json(value: object) -> None:
    from collate_core.disk.documents import encode_pretty

    _print([encode_pretty(value)])


@app.command(epilog=_examples("collate-tool scan clips --label-from parent > clips.jsonl", after=_STAR))
@_taking(flags.INPUT, flags.RUN)
def scan(paths: Paths = None, null: Null = False, quiet: Quiet = False, **keywords: Any) -> None:
    """Find and probe inputs, and print their listing."""
    _list("scan", paths, null, quiet, keywords)


@app.command(
    epilog=_examples(
        "collate-tool normalize clips --resize 224 --crop 224 | collate-tool pack --window 16",
        "collate-tool normalize series.csv --split-time train=0.8,val=0.2 --stats-out stats.json",
        after=_STAR,
    )
)
@_taking(flags.NORMALIZE, flags.INPUT, flags.RUN)
def normalize(
    paths: Paths = None,
    out: Annotated[
        str | None, typer.Option("-o", "--out", metavar="DIR", help="Also write each sequence there, normalized.")
    ] = None,
    null: Null = False,
    quiet: Quiet = False,
    **keywords: Any,
) -> None:
    """Fit or adopt per-channel statistics, and print the listing with them."""
    _list("normalize", paths, null, quiet, keywords | {"out": out, "pipe": 1})


@app.command(
    help=_examples(
        "collate-tool pack clips --resize 224 --crop 224 --normalize imagenet --window 16",
        "collate-tool pack clips --label-from parent --resize 256 --window 16 --store video",
        "collate-tool pack series.csv --normalize zscore --window 96 --horizon 24 --stride 1",
        after="Cut windows, stack them and write a pack. Run it again to resume.",
    ),
    epilog=_STAR,
)
@_taking(flags.PACK, flags.INPUT, flags.RUN, common=flags.COMMON.split())
def pack(
    paths: Paths = None,
    out: Annotated[str, typer.Option("-o", "--out", metavar="DIR", help="The pack's folder.")] = "packed",
    json: Json = False,
    null: Null = False,
    quiet: Quiet = False,
    **keywords: Any,
) -> None:
    from collate_cli.summaries import show_pack_summary

    if keywords["encode"]:
        from collate_core.system.memory import keep_freed_blocks

        # Here and not in the library, which leaves the allocator of a calling program alone.
        keep_freed_blocks(1 << 30, (1 << 31) - 1)
    # What a model prints must not get into the JSON.
    with showing_progress(quiet) as progress, contextlib.redirect_stdout(sys.stderr):
        report = collate_core.pack(_given(paths, null, keywords), out, progress=progress, **keywords)
    if not quiet:
        show_pack_summary(report)
    if json:
        _print_json(report)


@app.command(epilog=_examples("collate-tool inspect packed"))
def inspect(pack: Pack = "packed", json: Json = False) -> None:
    """Describe a pack: tensors, splits, statistics, and what was left out."""
    from collate_core.disk.manifest import pack_folder, read_manifest

    manifest = read_manifest(pack_folder(pack))
    if json:
        _print_json(manifest)
    else:
        from collate_cli.inspection import show_pack

        show_pack(manifest, pack_folder(pack))


@app.command(epilog=_examples("collate-tool verify packed"))
def verify(pack: Pack = "packed", json: Json = False, quiet: Quiet = False) -> None:
    """Check every byte of a pack against its checksums."""
    from collate_cli.summaries import show_verdict

    with showing_progress(quiet) as progress:
        verdict = collate_core.verify(pack, progress)
    if not (quiet and verdict.ok):
        show_verdict(verdict, pack)
    if json:
        _print_json(verdict)
    if not verdict.ok:
        raise typer.Exit(1)


@app.command(epilog=_examples("collate-tool preview packed -o look.png --split val --samples 4"))
def preview(
    pack: Pack = "packed",
    out: Annotated[str, typer.Option("-o", "--out", metavar="FILE", help="The PNG to write.")] = "preview.png",
    split: Annotated[str | None, typer.Option("--split", metavar="SPLIT", help="Default: the first.")] = None,
    samples: Annotated[str, typer.Option("--samples", metavar="N", help="How many, spread over the split.")] = "6",
    quiet: Quiet = False,
) -> None:
    """Draw samples from a pack, un-normalized: contact sheets, line plots or heat maps."""
    from collate_core.preview import draw_preview

    drawn = draw_preview(pack, out, split, samples)
    if not quiet:
        say(f"Drew {counted(drawn, 'sample')} to {out}", "green")
