"""Gives probed sequences their order, labels, texts and splits."""

import os
from collections import Counter
from collections.abc import Iterable

from msgspec.structs import replace

from collate_core.jobs.inputs.labels import classes_of, parent_name, with_labels
from collate_core.jobs.inputs.listed import RESERVED, described, file_id, match_lines
from collate_core.plan.splits import check_splits, split_by_hash, split_by_time
from collate_core.sources.lists import Entry, read_lists
from collate_core.sources.matching import UNLISTED
from collate_core.sources.sidefiles import read_classes, read_text, text_files
from collate_core.spec.errors import CollateError, UsageError
from collate_core.spec.listing import Listing
from collate_core.spec.options import InputOptions
from collate_core.spec.sequences import Sequence, shown


def annotate(listing: Listing, options: InputOptions) -> Listing:
    """Apply `--list`, `--label-from`, `--classes`, `--text`, `--split` and `--split-time`."""
    root, lists = options.root or os.getcwd(), read_lists(options)
    entries = [entry for entries in lists for entry in entries]
    splits = _declared_splits(listing, options, entries)
    sequences, dropped = listing.sequences, Counter(listing.dropped)
    listed_labels: list[str | None] = [None] * len(sequences)
    if lists:
        lines = match_lines(listing, lists, root)
        named = {line.sequence.id for line in lines}
        rest = [sequence for sequence in sequences if sequence.id not in named]
        sequences = [described(*line) for line in lines]
        listed_labels = [line.entry.label for line in lines]
        if options.rest:
            sequences += [replace(sequence, split=options.rest) for sequence in rest]
            listed_labels += [None] * len(rest)
        else:
            dropped[UNLISTED] += len(rest)
    classes = listing.classes
    if options.label_from or options.classes or any(listed_labels):
        sequences, classes = _labelled(listing, sequences, listed_labels, entries, options, root)
    for name, pattern in options.text.items():
        sequences = _with_text(sequences, name, pattern, root)
    empty_hint = "name at least one sequence for it that can be read"
    if options.split:
        sequences = split_by_hash(sequences, options.split, options.split_seed or 0, options.group_by)
        empty_hint = "few sequences or groups can miss a split by chance: try another --split-seed, or use --list"
    elif options.split_time:
        sequences, left_over = split_by_time(sequences, options.split_time)
        dropped["steps after the last split"] += left_over
        empty_hint = "give it a larger share"
    if splits:
        check_splits(sequences, splits, empty_hint)
    return replace(listing, sequences=sequences, classes=classes, dropped=dict(+dropped))


def side_files(ids: Iterable[str], options: InputOptions) -> list[str]:
    """The files that `annotate` reads for these sequences, where they exist."""
    files = [file for _, file in options.list] + ([options.classes] if options.classes else [])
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
    if any(sequence.split for sequence in listing.sequences):
        sources.insert(0, "the incoming listing")
    if len(sources) > 1:
        raise UsageError(f"{sources[0]} and {sources[1]} both declare splits", "declare them once")
    if listing.fitted:
        raise UsageError(
            f"{sources[0]} declares splits after the statistics were fitted, so they have seen the test data",
            f"give {sources[0]} to normalize, or to a command before it",
        )
    return by_source[sources[0]]


def _labelled(
    listing: Listing,
    sequences: list[Sequence],
    listed: list[str | None],
    entries: list[Entry],
    options: InputOptions,
    root: str,
) -> tuple[list[Sequence], dict[str, int]]:
    # Skipped sequences keep their classes, so that one bad file cannot renumber the others.
    labels: list[str | None]
    if options.label_from:
        flat = next((each for each in sequences if os.sep not in each.id), None)
        if flat and (options.stream or listing.options.stream):
            raise UsageError(
                f"--label-from parent finds no folder in the id {flat.id}", "let {id} cover the class folder too"
            )
        labels = [parent_name(sequence.id, root) for sequence in sequences]
        unseen = {parent_name(each.id, root) for each in listing.skipped if os.sep in each.id}
    else:
        labels = [label or _written_label(each, listing) for each, label in zip(sequences, listed, strict=True)]
        unseen = {entry.label for entry in entries if entry.label}
    if not any(labels):
        raise UsageError("--classes has no labels to apply to", "add --label-from parent, or a --list with labels")
    if listing.classes:
        sequences = [
            replace(each, columns={k: v for k, v in each.columns.items() if k != "class"}) for each in sequences
        ]
    if options.classes:
        classes = read_classes(options.classes)
    else:
        classes = classes_of(unseen.union(filter(None, labels)), from_folders=bool(options.label_from))
    return with_labels(sequences, labels, classes), classes


def _written_label(sequence: Sequence, listing: Listing) -> str | None:
    if sequence.label is None:
        return None
    return str(sequence.columns.get("class", sequence.label) if listing.classes else sequence.label)


def _with_text(sequences: list[Sequence], name: str, pattern: str, root: str) -> list[Sequence]:
    if name in RESERVED or any(name in sequence.columns for sequence in sequences):
        raise UsageError(f"--text {name}={pattern} names a column that is taken", "choose another name")
    texts = {}
    for id, path in text_files(pattern, map(file_id, sequences), root).items():
        if not os.path.exists(path):
            raise CollateError(
                f"{id} has no {name}: {shown(path)} does not exist",
                "add the file, or leave the sequence out with --list",
            )
        texts[id] = read_text(path)
    return [replace(each, columns={**each.columns, name: texts[file_id(each)]}) for each in sequences]
