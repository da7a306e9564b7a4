"""Video files, through PyAV. Probing finds when each frame is shown; reading decodes only what it needs."""

from collate_core.sources.video.probing import probe
from collate_core.sources.video.reading import CodeReader as open_array
from collate_core.sources.video.reading import read_pictures, suits_gpu

__all__ = ["open_array", "probe", "read_pictures", "suits_gpu"]
