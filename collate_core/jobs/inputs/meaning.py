"""The files of a stream must mean the same: the same variables, units and calendar, and axes that run the same way."""

import re

import numpy as np
from msgspec.structs import replace
from zlib_ng import zlib_ng

from collate_core.spec.errors import CollateError
from collate_core.spec.ramps import Ramps
from collate_core.spec.sequences import Coordinate, Source

_SYNONYMS = {
    "k": "kelvin kelvins degk degreek degreesk degreeskelvin",
    "degc": "c °c celsius degreec degreesc degreecelsius degreescelsius",
    "m": "meter meters metre metres",
    "hpa": "mb mbar millibar millibars",
    "%": "percent",
}


def _plain(unit: str) -> str:
    """`m/s`, `m s-1` and `m s**-1` are one unit."""
    unit = re.sub(r"/([a-zA-Z]+)([0-9]?)", lambda per: f"{per[1]}-{per[2] or 1}", re.sub(r"[*^ _.]", "", unit))
    return next((plain for plain, others in _SYNONYMS.items() if unit.lower() in (plain, *others.split())), unit)


def units_differ(mine: tuple[str, ...], theirs: tuple[str, ...]) -> bool:
    """One that is not given may be any."""
    return any(a and b and _plain(a) != _plain(b) for a, b in zip(mine, theirs, strict=False))


def first_coordinates(files: list[Source]) -> dict[tuple[str, str], Coordinate]:
    """By letter and digest, as the first of these files to have those values has them."""
    return {(letter, each.digest): each for source in reversed(files) for letter, each in source.coordinates.items()}


def in_agreement(group: list[Source], firsts: dict[tuple[str, str], Coordinate]) -> list[Source]:
    """The same files, each with the turns that put its axes in the order of the first, in any stream."""
    for field, noun in (("variables", "the variable"), ("units", "the units")):
        first, *others = [source for source in group if any(getattr(source, field))] or [group[0]]
        for source in others:
            mine, theirs = getattr(source, field), getattr(first, field)
            if mine != theirs and (field == "variables" or units_differ(mine, theirs)):
                raise CollateError(
                    f"{source.file} has {noun} {', '.join(mine)}, but {first.file} has {', '.join(theirs)}",
                    "give each variable its own --stream, as in --stream 't=t_{id}.nc' --stream 'z=z_{id}.nc'"
                    if field == "variables"
                    else "convert the files to the same units, or pack them apart",
                )
    if len(timed := {bool(source.clock): source for source in reversed(group)}) > 1:
        raise CollateError(
            f"{timed[True].file} has a clock, but {timed[False].file} has none",
            "name the clock with --time, or add --time none to take the rows of all files as they are stored",
        )
    leading = {letter: each for source in reversed(group) for letter, each in source.coordinates.items()}
    leading = {letter: firsts[letter, each.digest] for letter, each in leading.items()}
    return [_turned(source, leading) for source in group] if leading else group


def _turned(source: Source, leading: dict[str, Coordinate]) -> Source:
    turned = {letter: places for letter, places in source.turned.items() if letter == "T"}
    coordinates = dict(source.coordinates)
    for letter, own in source.coordinates.items():
        first = leading[letter]
        if own.order == first.order or len(own.order) != len(first.order):
            continue
        mine, theirs = own.order.values(), first.order.values()
        if own.digest == first.digest or (letter != "S" and (abs(np.diff([mine, theirs])) == 1).all()):
            turned[letter], coordinates[letter] = Ramps.of(own.places_for(first)), replace(own, order=first.order)
    if turned == source.turned:
        return source
    names = ", ".join(source.coordinates[letter].name for letter in turned if letter != "T")
    note = f"{names} was put in the order of the first file"
    return replace(source, turned=turned, coordinates=coordinates, notes=(*source.notes, note))


def require_one_calendar(sources: list[Source]) -> None:
    kinds = {source.clock.calendar: source for source in reversed(sources) if source.clock}
    if len(kinds) > 1:
        spelled = (
            f"{s.file} has {f'the {kind} calendar' if kind else 'numbers'}" for kind, s in reversed(kinds.items())
        )
        raise CollateError(
            f"the clocks are not of one kind: {', but '.join(spelled)}",
            "pack them apart, or add --time none to take all steps as they are stored",
        )


def place_of(group: list[Source], per: str) -> str:
    """A digest of the coordinates of the axes that keep their own statistics, which all these files must share."""
    digests = []
    for letter in per:
        kinds = {(each.digest, each.order): s for s in reversed(group) if (each := s.coordinates.get(letter))}
        if len(kinds) > 1:
            *_, other, first = kinds.values()
            mine, theirs = other.coordinates[letter], first.coordinates[letter]
            raise CollateError(
                f"{other.file} has other values of {mine.name} ({mine.ends}) than {first.file} ({theirs.ends}), "
                f"and each place along {letter} keeps its own statistics",
                f"cut the files to the same {mine.name}, or leave {letter} out of --per",
            )
        digests += [f"{letter}:{digest}:{zlib_ng.crc32(order.values().data):08x}" for digest, order in kinds]
    return " ".join(digests)
