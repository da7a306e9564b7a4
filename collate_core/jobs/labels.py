"""Labels as they were written, turned into numbers."""

import math
import os
import re

from msgspec.structs import replace

from collate_core.spec.errors import CollateError
from collate_core.spec.sequences import Sequence

_INTEGER = re.compile(r"[-+]?[0-9]{1,18}")
_REAL = re.compile(r"[-+]?(?:[0-9]++\.?[0-9]*+|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_SEVERAL = re.compile(r"\[?[0-9]++(?:[,; ]++[0-9]++)+\]?")
_FLOAT32_MAX = 3.4e38


def parent_name(id: str, root: str) -> str:
    return os.path.basename(os.path.dirname(os.path.normpath(os.path.join(root, id))))


def _number(label: str) -> int | float | None:
    if _INTEGER.fullmatch(label):
        return int(label)
    return float(label) if _REAL.fullmatch(label) and math.fabs(float(label)) < _FLOAT32_MAX else None


def classes_of(labels: set[str], from_folders: bool) -> dict[str, int]:
    """Names in sorted order, or nothing if the labels are numbers."""
    names = sorted(
        label for label in labels if (not _INTEGER.fullmatch(label) if from_folders else _number(label) is None)
    )
    if not from_folders:
        if several := next(filter(_SEVERAL.fullmatch, names), None):
            raise CollateError(
                f"the label {several[:80]!r} could be several labels, or a number with a decimal comma",
                "give each line one label, with a decimal point; another column name keeps the text as it is",
            )
        if 0 < len(names) < len(labels):
            raise CollateError(
                f"the labels mix numbers ({min(labels.difference(names))}) and names ({names[0][:80]!r})",
                "correct the odd ones, or give the class names with --classes FILE",
            )
    return {name: id for id, name in enumerate(sorted(labels))} if names else {}


def with_labels(sequences: list[Sequence], labels: list[str | None], classes: dict[str, int]) -> list[Sequence]:
    names = {id: name for name, id in classes.items()}
    labelled = []
    for sequence, label in zip(sequences, labels, strict=True):
        if label is None:
            raise CollateError(
                f"{sequence.id} has no label, but other sequences do",
                "label them all, for example with --label-from parent, or pack the unlabelled ones apart",
            )
        number, columns = classes[label] if label in classes else _number(label), sequence.columns
        if classes:
            if number is None or number not in names:
                raise CollateError(
                    f"{sequence.id} has the label {label[:80]!r}, which is not in --classes "
                    f"({len(classes)} names, numbered {min(names)} to {max(names)})",
                    "add it to that file; write `number name` there if the numbers do not start at 0",
                )
            number = int(number)
            columns = {**columns, "class": names[number]}
            if sequence.columns.get("class", names[number]) != names[number]:
                columns["list_class"] = sequence.columns["class"]
        labelled.append(replace(sequence, label=number, columns=columns))
    return labelled
