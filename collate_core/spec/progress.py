"""How a job tells its caller how far it is."""

from collections.abc import Callable

Progress = Callable[[str, float, float, str], None]  # stage, done, total, unit
COMPILING = "Compiling kernels for this machine (first run only)"


def silent(stage: str, done: float, total: float, unit: str) -> None:
    pass
