"""The letters of an array's axes when --axes does not give them."""

import shlex
from string import ascii_uppercase

from collate_core.sources.arrays import archives
from collate_core.sources.arrays.coordinates import single_time, time_axis
from collate_core.sources.arrays.stored import Stored
from collate_core.spec import limits
from collate_core.spec.errors import DataError, UsageError
from collate_core.spec.sequences import Location

# Where two dimensions of one array fit a letter, the name that comes first here takes it.
_NAMES = {
    "T": "time t times valid_time time_counter ocean_time date datetime timestamp timestep time_step frame frames "
    "step steps hour day month year",
    "C": "channel channels c band bands feature features variable variables",
    "H": "lat latitude rlat y south_north row rows h height",
    "W": "lon longitude rlon x west_east column columns col w width",
    "Z": "level lev plev pressure_level depth z bottom_top altitude height",
    "N": "location station site node sensor point cell",
}
_SPARE = [letter for letter in ascii_uppercase if letter not in "TCSHW"]


def known_letters(dimensions: tuple[str, ...]) -> dict[int, str]:
    """The letters of the dimensions whose names say what they are, by position."""
    names, letters = [name.lower() for name in dimensions], dict[int, str]()
    for letter, aliases in _NAMES.items():
        places = (names.index(alias) for alias in aliases.split() if alias in names)
        if (place := next((place for place in places if place not in letters), None)) is not None:
            letters[place] = letter
    return letters


def _completed(letters: dict[int, str], dimensions: tuple[str, ...]) -> str:
    """Any other dimension takes its initial, or else the first letter that is free."""
    for place, name in enumerate(dimensions):
        if place not in letters:
            free = [letter for letter in _SPARE if letter not in letters.values()]
            letters[place] = name[0].upper() if name[:1].upper() in free else free[0]
    return "".join(letters[place] for place in range(len(dimensions)))


def _suggestion(array: Stored, known: dict[int, str]) -> str:
    shape = array.shape
    if known or len(shape) > 5:
        first = next((place for place in range(len(shape)) if place not in known), 0)
        return _completed(known | {first: "T"}, array.dimensions or ("",) * len(shape))
    if len(shape) == 3:
        if array.dtype.name == "uint8" and shape[2] == 3:
            return "(T:1,H)WC"  # one picture
        return "TNC" if shape[2] <= 4 else "THW"
    first, second, third, last = shape[-4:]
    channels_first = "CTHW" if first == 3 and second > 4 else "TCHW"
    return "S" * (len(shape) - 4) + ("THWC" if last <= 4 or last < min(second, third) else channels_first)


def default_axes(location: Location, key: str, array: Stored, prefix: str) -> tuple[str, bool]:
    """An axis expression, and whether it is a guess."""
    rank, subject = len(array.shape), archives.subject(location, key)
    limits.enforce(subject, rank, limits.AXES, "axes", "merge some axes", DataError)
    if array.axes:
        return array.axes, False
    known = known_letters(array.dimensions)
    if "T" not in known.values() and (marked := time_axis(location, key, array)) is not None:
        known[marked] = "T"
    if "T" in known.values():
        if rank == 2 and len(known) == 1:
            return ("TC" if 0 in known else "CT"), False
        return _completed(known, array.dimensions), False
    if rank == 1:
        return "T", False
    if rank == 2 and not known:
        return "TC", True
    if known and single_time(location, key, array):
        letters = _completed(known, array.dimensions)
        return f"(T:1,{letters[0]}){letters[1:]}", False
    names = f" with dimensions ({', '.join(array.dimensions)})" if any(array.dimensions) else ""
    raise UsageError(
        f"{subject} has shape {array.shape}{names}, and nothing says which axis is time",
        f"name its axes, for example --axes {shlex.quote(prefix + _suggestion(array, known))} "
        "(T time, C channel, S separate sequences, H and W height and width)",
    )
