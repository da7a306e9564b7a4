"""A listing in memory: sequences, and what has been decided about them so far."""

from collections.abc import Collection

from msgspec import Struct
from msgspec.structs import replace

from collate_core.spec.options import InputOptions
from collate_core.spec.sequences import Sequence, Skipped, Source, Stream
from collate_core.spec.statistics import Statistics

FORMAT = 1


class Listing(Struct, frozen=True, omit_defaults=True, kw_only=True):
    sequences: list[Sequence] = []
    options: InputOptions = InputOptions()
    streams: dict[str, Stream] = {}  # settled by `normalize`, so that dropping lines cannot change them
    statistics: Statistics | None = None
    fitted: bool = False  # the statistics were fitted on these sequences
    checked: tuple[str, ...] = ()  # the streams whose training steps a CPU has decoded without fault
    normalized: bool = False  # the files named here already hold normalized values
    classes: dict[str, int] = {}
    skipped: list[Skipped] = []
    on_error: str = "fail"  # a later command in the pipe inherits it
    dropped: dict[str, int] = {}  # counts of what was passed over, by reason

    def __len__(self) -> int:
        return len(self.sequences)

    def sources(self, stream: str, lines: list[int]) -> list[Source]:
        sequences = self.sequences
        return [sequences[line].sources[stream] for line in lines]

    def without(self, lines: Collection[int]) -> "Listing":
        gone = set(lines)
        return replace(self, sequences=[sequence for line, sequence in enumerate(self.sequences) if line not in gone])
