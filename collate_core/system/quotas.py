"""The cores, memory, disk and descriptors that this process may use, which in a container are less than it sees."""

import contextlib
import math
import os
import resource
from collections.abc import Iterator
from functools import cache
from pathlib import Path

_MOUNT, _MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def cores() -> int:
    visible = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = [*_settings("", "cpu.max"), *_settings("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    return min([visible, *(math.ceil(quota / period) for quota, period in quotas if quota > 0)])


@cache
def memory() -> int:
    limits = [*_settings("", "memory.max"), *_settings("memory", "memory.limit_in_bytes")]
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *(limit for (limit,) in limits)])


def free_bytes(where: str | int) -> float:
    """On the disk of a folder or a descriptor. Some file systems, such as ramfs, report no size at all."""
    disk = os.statvfs(where)
    return disk.f_bavail * disk.f_frsize if disk.f_blocks else math.inf


def descriptors() -> float:
    allowed = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return math.inf if allowed == resource.RLIM_INFINITY else allowed


def _settings(controller: str, *names: str) -> Iterator[list[int]]:
    """The numbers in these files of our control group and each above it. Version 2 has no name for a controller."""
    with contextlib.suppress(OSError):
        for line in _MEMBERSHIP.read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            for folder in (Path(group), *Path(group).parents) if controller in controllers.split(",") else ():
                with contextlib.suppress(OSError, ValueError):  # no such file, or "max"
                    texts = (Path(f"{_MOUNT / controller}{folder}", name).read_text() for name in names)
                    yield [int(word) for text in texts for word in text.split()]
