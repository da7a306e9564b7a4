"""Labels as they were written, turned into numbers."""

import os
import re
from dataclasses import replace
from typing import Any

from collate_core.sources.delimited import composed
from collate_core.spec.errors import CollateError
from collate_core.spec.listing import Lines, Listing, objects

_INTEGER = re.compile(r"[-+]?[0-9]{1,18}")
_REAL = re.compile(r"[-+]?(?:[0-9]++\.?[0-9]*+|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_SEVERAL = re.compile(r"\[?[0-9]++(?:[,; ]++[0-9]++)+\]?")
_FLOAT32_MAX = 3.4e38


def parent_name(id: str, root: str) -> str:
    return composed(os.path.basename(os.path.dirname(os.path.normpath(os.path.join(root, id)))))


def _number(label: str) -> int | float | None:
    if _INTEGER.fullmatch(label):
        return int(label)
    return float(label) if _REAL.fullmatch(label) and abs(float(label)) < _FLOAT32_MAX else None


def classes_of(labels: set[str], from_folders: bool) -> dict[str, int]:
    """Names in sorted order, or nothing if the labels are numbers."""
    if from_folders:
        are_numbers = all(map(_INTEGER.fullmatch, labels))
    else:
        names = sorted(label for label in labels if _number(label) is None)
        _refuse_slips(names, labels.difference(names))
        are_numbers = not names
    return {} if are_numbers else {name: id for id, name in enumerate(sorted(labels))}


def _refuse_slips(names: list[str], numbers: set[str]) -> None:
    """Labels that were typed wrongly would each become a class, and renumber the others."""
    hint = "correct the odd ones, or give the class names with --classes FILE"
    if several := next(filter(_SEVERAL.fullmatch, names), None):
        raise CollateError(
            f"the label {several[:80]!r} could be several labels, or a number with a decimal comma",
            "give each line one label, with a decimal point; another column name keeps the text as it is",
        )
    if names and numbers:
        raise CollateError(f"the labels mix numbers ({min(numbers)[:80]}) and names ({names[0][:80]!r})", hint)
    folded: dict[str, str] = {}
    for name in names:
        if len(name) > 1 and (other := folded.setdefault(name.casefold(), name)) != name:
            raise CollateError(f"the labels {other[:80]!r} and {name[:80]!r} differ only in case", hint)


def with_labels(listing: Listing, labels: list[str | None], classes: dict[str, int]) -> Lines:
    names, numbers = {id: name for name, id in classes.items()}, {}
    for label in dict.fromkeys(labels):
        if label is None:
            raise CollateError(
                f"{listing.id(labels.index(None))} has no label, but other sequences do",
                "label them all, for example with --label-from parent, or pack the unlabelled ones apart",
            )
        number = classes[label] if label in classes else _number(label)
        if classes and (number is None or number not in names):
            raise CollateError(
                f"{listing.id(labels.index(label))} has the label {label[:80]!r}, which is not in --classes "
                f"({len(classes)} names, numbered {min(names)} to {max(names)})",
                "add it to that file; write `number name` there if the numbers do not start at 0",
            )
        numbers[label] = int(number or 0) if classes else number
    alone = {number: {"class": name} for number, name in names.items()}

    def with_class(columns: dict[str, Any], number: Any) -> dict[str, Any]:
        if listing.classes:
            columns = {key: value for key, value in columns.items() if key != "class"}
        if not (classes and columns):
            return columns or alone.get(number, columns)
        other = {"list_class": columns["class"]} if columns.get("class", names[number]) != names[number] else {}
        return columns | alone[number] | other

    found = [numbers[label or ""] for label in labels]
    columns = objects(list(map(with_class, listing.lines.dicts(), found)))
    return replace(listing.lines, label=objects(found), columns=columns)
