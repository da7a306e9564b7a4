"""Gives probed sequences their order, labels, texts and splits."""

import dataclasses
import os
from collections import Counter
from collections.abc import Iterable
from itertools import zip_longest

import numpy as np
from msgspec.structs import replace

from collate_core.jobs.inputs.labels import classes_of, parent_name, with_labels
from collate_core.jobs.inputs.list_lines import RESERVED, described, match_lines
from collate_core.jobs.inputs.list_times import in_steps
from collate_core.jobs.inputs.skipping import Skips, require_any
from collate_core.plan.splits import check_splits, split_by_hash
from collate_core.plan.time_splits import by_ranges, split_by_time, steps_needed
from collate_core.sources.lists.classes import read_classes
from collate_core.sources.lists.entries import Entry, read_lists
from collate_core.sources.lists.texts import read_text, text_files
from collate_core.sources.suffixes import split_key
from collate_core.spec.errors import UsageError
from collate_core.spec.listing import UNSPLIT, Listing, objects
from collate_core.spec.options import InputOptions
from collate_core.spec.sequences import Dropped, Skipped, shown


def annotate(listing: Listing, options: InputOptions, skips: Skips) -> Listing:
    """Apply `--list`, `--label-from`, `--classes`, `--text`, `--split` and `--split-time`."""
    root, lists = options.root or os.getcwd(), read_lists(replace(options, fps=listing.options.fps))
    entries = [entry for entries in lists for entry in entries]
    splits, dropped = _declared_splits(listing, options, entries), Counter(listing.dropped)
    listed_labels: list[str | None] = []
    if lists:
        named = match_lines(listing, lists, root)
        unnamed = np.flatnonzero(~np.isin(listing.lines.recording, listing.lines.recording[[at for at, _ in named]]))
        if options.rest:
            rest = Entry("", 0, "", None, options.rest, None, None, {})
            named += [(line, rest) for line in unnamed.tolist()]
        else:
            dropped[Dropped.UNLISTED] += len(unnamed)
        named = in_steps(listing, named, skips)
        listing = replace(listing, skipped=list(skips.items))
        listing, listed_labels = described(listing, named), [entry.label for _, entry in named]
    if options.label_from or options.classes or any(listed_labels):
        listing = _labelled(listing, listed_labels, entries, options, root)
    for name, pattern in options.text.items():
        listing = _with_text(listing, name, pattern, root, skips)

    empty_hint = "name at least one sequence for it that can be read"
    if options.split:
        listing = replace(
            listing, lines=split_by_hash(listing, options.split, options.split_seed or 0, options.group_by)
        )
        empty_hint = "few sequences or groups can miss a split by chance: try another --split-seed, or use --list"
    elif options.split_time:
        listing = _long_enough(listing, steps_needed(options.split_time), skips)
        before, listing = listing.lines, replace(listing, lines=split_by_time(listing, options.split_time))
        dropped[Dropped.AFTER_SPLITS] += int(
            (before.end - before.begin).sum() - (listing.lines.end - listing.lines.begin).sum()
        )
        empty_hint = "no step lies in its range" if by_ranges(options.split_time) else "give it a larger share"
    if splits:
        check_splits(listing, splits, empty_hint)
    return replace(listing, dropped={str(key): count for key, count in dropped.items() if count})


def _long_enough(listing: Listing, needed: int, skips: Skips) -> Listing:
    lengths = listing.lines.end - listing.lines.begin
    if not (short := np.flatnonzero(lengths < min(needed, 2**62)).tolist()):
        return listing
    skips.sequences = max(skips.sequences, len(listing) + len(skips.items))
    hint = "give smaller counts, or shares such as train=0.8,val=0.2; or leave such sequences out with --on-error skip"
    for id, length in zip(map(listing.id, short), lengths[short].tolist(), strict=True):
        reason = f"{id} has {length:,} step{'s' * (length != 1)}, but --split-time asks for {needed:,}"
        skips.add(Skipped(id, reason), hint)
    require_any(len(listing) - len(short), skips)
    return replace(listing.without(short), skipped=list(skips.items))


def side_files(ids: Iterable[str], options: InputOptions) -> list[str]:
    """The files that `annotate` reads for these sequences, where they exist."""
    files = [split_key(file)[0] for _, file in options.list] + ([options.classes] if options.classes else [])
    distinct = list(ids) if options.text else []
    for pattern in options.text.values():
        files += text_files(pattern, distinct, options.root or os.getcwd()).values()
    return list(filter(os.path.isfile, dict.fromkeys(files)))


def _declared_splits(listing: Listing, options: InputOptions, entries: list[Entry]) -> list[str]:
    by_source = {
        "--list": [name for name in dict.fromkeys([*(entry.split for entry in entries), options.rest]) if name],
        "--split": [name for name, _ in options.split],
        "--split-time": [name for name, _ in options.split_time],
    }
    sources = [source for source, names in by_source.items() if names]
    if not sources:
        return []
    if (listing.lines.split != UNSPLIT).any():
        sources.insert(0, "the incoming listing")
    if len(sources) > 1:
        raise UsageError(f"{sources[0]} and {sources[1]} both declare splits", "declare them once")
    if listing.fitted:
        raise UsageError(
            f"{sources[0]} declares splits after the statistics were fitted, so they have seen the test data",
            f"give {sources[0]} to normalize, or to a command before it",
        )
    return by_source[sources[0]]


def _stems(listing: Listing) -> list[str]:
    """Each line's id, without its part."""
    ids = listing.recordings.ids
    return list(map(ids.stems.__getitem__, ids.stem[listing.lines.recording].tolist()))


def _labelled(
    listing: Listing, listed: list[str | None], entries: list[Entry], options: InputOptions, root: str
) -> Listing:
    # Skipped sequences keep their classes, so that one bad file cannot renumber the others.
    labels: list[str | None]
    if options.label_from:
        parents = {stem: parent_name(stem, root) for stem in dict.fromkeys(_stems(listing))}
        flat = next((stem for stem in parents if os.sep not in stem), None)
        if flat and listing.options.stream:
            raise UsageError(
                f"--label-from parent finds no folder in the id {flat}", "let {id} cover the class folder too"
            )
        labels = list(map(parents.__getitem__, _stems(listing)))
        unseen = {parent_name(each.id, root) for each in listing.skipped if os.sep in each.id}
    else:
        earlier = zip(listing.lines.labels(), listing.lines.dicts(), strict=True)
        written = [None if n is None else str(own.get("class", n) if listing.classes else n) for n, own in earlier]
        labels = [label or old for label, old in zip_longest(listed, written)]
        unseen = {entry.label for entry in entries if entry.label}
    if not any(labels):
        raise UsageError("--classes has no labels to apply to", "add --label-from parent, or a --list with labels")
    if options.classes:
        classes = read_classes(options.classes)
    else:
        classes = classes_of(unseen.union(filter(None, labels)), from_folders=bool(options.label_from))
    return replace(listing, lines=with_labels(listing, labels, classes), classes=classes)


def _with_text(listing: Listing, name: str, pattern: str, root: str, skips: Skips) -> Listing:
    columns, stems, texts = listing.lines.dicts(), _stems(listing), {}
    if name in RESERVED or any(name in own for own in columns):
        raise UsageError(f"--text {name}={pattern} names a column that is taken", "choose another name")
    skips.sequences = max(skips.sequences, len(listing) + len(skips.items))
    for id, path in text_files(pattern, stems, root).items():
        if os.path.exists(path):
            texts[id] = read_text(path)
        else:
            absent = Skipped(id, f"{id} has no {name}: {shown(path)} does not exist")
            skips.add(absent, "add the file, or leave the sequence out with --on-error skip")
    require_any(len(texts), skips)
    added = objects([{**own, name: texts.get(stem)} for own, stem in zip(columns, stems, strict=True)])
    listing = replace(listing, lines=dataclasses.replace(listing.lines, columns=added), skipped=list(skips.items))
    return listing.without([line for line, stem in enumerate(stems) if stem not in texts])
