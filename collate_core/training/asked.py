"""What `open_pack` is asked for."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from collate_core.training.crop import Crop

Transform = Callable[[dict[str, Any]], Mapping[str, Any]]


@dataclass(frozen=True)
class Asked:
    transform: Transform | None = None
    normalize: bool = True
    windows: str = "stored"  # or "random", or "spread:N"
    window: int | None = None
    dilation: int | None = None
    stride: int | None = None
    crop: Crop | None = None
    columns: tuple[str, ...] = ()

    @property
    def recuts(self) -> bool:
        """Whether the samples are others than the pack's own."""
        return self.windows != "stored" or any((self.window, self.dilation, self.stride))

    @property
    def crops(self) -> int:
        """The samples that each window gives."""
        return self.crop.views if self.crop else 1

    @property
    def has_views(self) -> bool:
        return self.windows.startswith("spread:") or self.crops > 1

    @property
    def random(self) -> bool:
        return self.windows == "random" or bool(self.crop and self.crop.kind == "random")
