"""The order in which people count names: clip2 comes before clip10."""

import re

_DIGITS = re.compile(r"([0-9]{1,40})")
_NUMBERS = re.compile(r"(?:-?[0-9]{1,15}(?:\.[0-9]+)?\0)++")


def natural_order(names: list[str]) -> list[str]:
    """Numbers are padded to one width and put before any letter. All the names go through one regex call."""
    if _NUMBERS.fullmatch((joined := "\0".join(names)) + "\0"):
        return sorted(sorted(names), key=float)
    parts = _DIGITS.split(joined)
    width = max(map(len, parts[1::2]), default=0)
    parts[1::2] = ["\1" + number.zfill(width) for number in parts[1::2]]
    # The name itself settles `01` against `1`.
    keys = {name: f"{key}\0{name}" for name, key in zip(names, "".join(parts).split("\0"), strict=False)}
    return sorted(names, key=keys.__getitem__)
