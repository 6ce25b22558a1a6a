"""How much memory a job can still get."""

import sys
from contextlib import suppress
from pathlib import Path

import psutil

_CONTAINER = Path("/sys/fs/cgroup")


def free_memory() -> int:
    """In bytes: the least that the computer, a container and `ulimit` leave."""
    return max(0, min([psutil.virtual_memory().available + psutil.swap_memory().free, *_left_by_limits()]))


def _left_by_limits() -> list[int]:
    if sys.platform != "linux":
        return []
    process = psutil.Process()
    used = process.memory_info()
    limits = [(process.rlimit(psutil.RLIMIT_AS)[0], used.vms), (process.rlimit(psutil.RLIMIT_DATA)[0], used.data)]
    # The second and the first version of control groups. Without a limit the file is absent, or says "max".
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            limits.append((int((_CONTAINER / name).read_text()), used.rss))
    return [limit - taken for limit, taken in limits if limit != psutil.RLIM_INFINITY]
