"""The files of `--listing-out` and `--stats-out`."""

import os
from collections.abc import Callable

from collate_core.disk.documents import encode_pretty
from collate_core.disk.files import replace_file, require_replaceable
from collate_core.disk.listing_file import is_listing_file, listing_lines
from collate_core.disk.statistics_file import is_statistics_file
from collate_core.spec.errors import UsageError
from collate_core.spec.listing import Listing
from collate_core.spec.manifest import is_pack_file
from collate_core.spec.options import Options, flag
from collate_core.spec.sequences import shown
from collate_core.spec.statistics import Statistics

_KINDS: dict[str, tuple[str, Callable[[bytes], bool]]] = {
    "listing_out": ("a listing", is_listing_file),
    "stats_out": ("a statistics file", is_statistics_file),
}


def check_side_files(options: Options, out: str | None) -> None:
    for option, (kind, is_kind) in _KINDS.items():
        if path := getattr(options.files, option):
            require_replaceable(path, flag(option), kind, is_kind)
            folder, name = os.path.split(real := os.path.realpath(path))
            if out and (real == os.path.realpath(out) or (folder == os.path.realpath(out) and is_pack_file(name))):
                raise UsageError(f"{flag(option)} {shown(path)} has a name that -o needs", "choose another name")


def write_side_files(options: Options, listing: Listing | None, statistics: Statistics | None = None) -> None:
    if options.files.stats_out and (statistics := statistics if listing is None else listing.statistics):
        replace_file(options.files.stats_out, encode_pretty(statistics))
    if options.files.listing_out and listing is not None:
        replace_file(options.files.listing_out, b"".join(listing_lines(listing)))
