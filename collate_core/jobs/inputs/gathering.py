"""A job's inputs, none of them opened yet: the files that are found, or a listing that the flags agree with."""

import os
from dataclasses import dataclass
from typing import Any

from msgspec.structs import asdict, replace

from collate_core.jobs.inputs.annotate import side_files
from collate_core.jobs.inputs.applicable import check_applicable, check_stream_names
from collate_core.jobs.inputs.given import Given, read_given
from collate_core.jobs.inputs.skipping import Skips
from collate_core.jobs.side_files import check_side_files
from collate_core.sources.discovery import Found, check_unchanged, discover
from collate_core.sources.suffixes import split_key
from collate_core.spec.errors import SKIP_HINT, UsageError
from collate_core.spec.listing import Listing
from collate_core.spec.options import QUALIFIERS, InputOptions, Options, flag, for_stream
from collate_core.spec.parsing import EVERY, require_utf8
from collate_core.spec.sequences import Location

_PROBING = ("root", "key", "axes", "kind", "header", "stream", "time", "series", "every", "join_time", "fps")
_FRAMING = ("resize", "crop", "color", "bits", "hdr")


@dataclass
class Inputs:
    content: Found | Listing
    options: InputOptions
    added: InputOptions  # those of them that an incoming listing was made without
    skips: Skips

    def ids(self) -> list[str]:
        """Of files that may each hold several sequences."""
        if isinstance(self.content, Listing):
            ids = self.content.recordings.ids
            return [ids.stems[stem] for stem in dict.fromkeys(ids.stem[self.content.lines.recording].tolist())]
        return [each.id for each in self.content.datasets or self.content.candidates]

    def files(self) -> list[Location]:
        if isinstance(self.content, Listing):
            return [source.file for source in self.content.all_files]
        return [file for candidate in self.content.candidates for _, file in candidate.each()]

    def side_files(self) -> list[str]:
        return side_files(self.ids() if self.added.text else [], self.added)


def gather(given: Given, options: Options, out: str | None = None) -> Inputs:
    check_side_files(options, out)
    content = read_given(given)
    if isinstance(content, Listing):
        return _adopt(content, options)
    own = [out, options.normalize.stats, options.files.listing_out, options.files.stats_out]
    own += [split_key(name)[0] for name in options.pack.static.values()]
    inputs = replace(options.inputs, root=options.inputs.root or os.getcwd())
    require_utf8(inputs.root or "", "the name of the current folder", "rename it, or give another --root")
    taken = [stream for stream, _, _ in options.pack.take.values()]
    found = discover(content, inputs, {path for path in own if isinstance(path, str)}, taken)
    skips = Skips(options.run, "fail", len(found.candidates) + len(found.skipped))
    for item in found.skipped:
        skips.add(item, found.hints.get(item.id) or SKIP_HINT)
    return Inputs(found, inputs, inputs, skips)


def _adopt(listing: Listing, given: Options) -> Inputs:
    """Check the flags against those that made the listing."""
    check_files(listing)
    new = _new_options(listing, given.inputs)
    for name in new:
        # What a qualifier would have changed is already decided.
        texts = name == "missing_value" and any(isinstance(value, str) for value in new[name].values())
        if name in _PROBING or texts or (name in QUALIFIERS and QUALIFIERS[name] not in new):
            raise _contradiction(name, "which was made without it")
        if name in (*_FRAMING, "missing_value") and listing.normalized:
            raise _contradiction(name, "whose files are already normalized")
        if name in (*_FRAMING, "missing_value") and listing.fitted:
            raise _contradiction(name, "whose statistics were fitted without it")
    added = InputOptions(**new, root=listing.options.root or os.getcwd())
    check_applicable(added, {name: {source.file.format for source in group} for name, group in listing.files.items()})
    merged = {name: getattr(listing.options, name) | value for name, value in new.items() if isinstance(value, dict)}
    options = replace(listing.options, **new | merged)
    check_stream_names(options, listing.files)
    options.check()
    skips = Skips(given.run, listing.on_error, len(listing) + len(listing.skipped), listing.skipped)
    return Inputs(replace(listing, streams={}) if new.keys() & _FRAMING else listing, options, added, skips)


def check_files(listing: Listing) -> None:
    """Also for a job's end: a file that changed after it was read is older than the output, so Make misses it."""
    for file in {source.file for source in listing.all_files}:
        check_unchanged(file)


def _new_options(listing: Listing, given: InputOptions) -> dict[str, Any]:
    """What these flags say that those of the listing left open."""
    unset, earlier, new = asdict(InputOptions()), asdict(listing.options), {}
    for name, value in asdict(given).items():
        if value in (unset[name], earlier[name]):
            continue
        if isinstance(value, dict) and name != "stream":
            keys = {*(listing.files if EVERY in value else ()), *value} - {EVERY}
            before = {key: for_stream(earlier[name], key) for key in keys}
            clash = any(old not in (None, for_stream(value, key)) for key, old in before.items())
            # A value for every stream stays one, since it passes over the streams that it does not suit.
            value = {key: item for key, item in value.items() if None in before.values() and before.get(key) is None}
        else:
            clash = earlier[name] != unset[name]
        if clash:
            raise _contradiction(name, "which was made with another value")
        if value != unset[name]:
            new[name] = value
    return new


def _contradiction(option: str, why: str) -> UsageError:
    return UsageError(
        f"{flag(option)} contradicts the incoming listing, {why}",
        f"give {flag(option)} to the first command of the pipe alone",
    )
