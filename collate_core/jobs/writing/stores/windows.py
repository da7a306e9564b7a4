"""The windows store: a row is a whole sample."""

from collate_core.jobs.inputs.streams import require_one_size
from collate_core.jobs.writing.blueprint import Blueprint
from collate_core.plan.rows import Rows
from collate_core.plan.samples import Group
from collate_core.plan.shards import Share, in_batches
from collate_core.spec.listing import Listing
from collate_core.spec.manifest import Tensor
from collate_core.spec.options import PackOptions

_REPEATS_WORTH_A_NOTE = 4


class WindowsStore(Blueprint):
    raw, unit = False, "samples"

    @classmethod
    def settled(cls, listing: Listing, options: PackOptions) -> Listing:
        require_one_size(listing, options.taken(listing.streams))
        return super().settled(listing, options)

    def data_rows(self) -> Rows:
        return self.index

    def stored(self, group: Group) -> dict[str, Tensor]:
        return self.tensors(group)

    def share(self, group: int) -> Share:
        row = self.row_shapes[group]
        return in_batches(self.index.within(group), self._weight(group), self.options.batch_size, self.budget(row))

    def _weight(self, group: int) -> int:
        """The bytes that a sample counts for, towards the size of its shard."""
        return self.row_shapes[group].data_bytes + self.row_shapes[group].index_bytes

    def notes(self) -> list[str]:
        samples, stored = self.samples, 0.0
        for (_, _, windows), entries in zip(samples.groups, samples.entries, strict=True):
            steps = sum(take.length for take in windows.takes.values()) / len(windows.streams)
            stored += int(samples.count[entries].sum()) * steps
        if (repeats := stored / max(1, int(samples.steps().count.sum()))) <= _REPEATS_WORTH_A_NOTE:
            return []
        return [f"these windows store each step {repeats:.0f} times; --store frames stores it once"]
