"""The memory that this process may use."""

import math
import os
import sys
from contextlib import suppress
from pathlib import Path

# A container's limit, under cgroup v2 and v1.
_CGROUP_LIMIT_PATHS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def get_memory_limit() -> float:
    """Return the minimum of physical memory, `ulimit -v` and the cgroup limit, in bytes."""
    if sys.platform == "win32":
        return math.inf
    import resource

    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    if (address_space := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
        limits.append(address_space)
    for path in _CGROUP_LIMIT_PATHS:
        with suppress(OSError, ValueError):  # No such controller, or the value "max".
            limits.append(int(Path(path).read_text()))
    return min(limits)
