"""How much of the machine's cores and memory is ours."""

import math
import os
import re
import resource
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

KIB = 1024

_VERSION_2 = ""  # its one hierarchy names no controller, and is mounted at the top


def usable_cores(root: Path = Path("/")) -> int:
    """The cores that we may run on, or fewer if a cgroup grants less time than they have."""
    counts = [len(os.sched_getaffinity(0))]
    for folder in _cgroups(root, _VERSION_2):
        with suppress(OSError, ValueError):  # no such file, or "max"
            quota, period = (folder / "cpu.max").read_text().split()
            counts.append(math.ceil(int(quota) / int(period)))
    for folder in _cgroups(root, "cpu"):
        with suppress(OSError, ValueError):
            microseconds = _number(folder / "cpu.cfs_quota_us")
            if microseconds > 0:  # -1 is no limit
                counts.append(math.ceil(microseconds / _number(folder / "cpu.cfs_period_us")))
    return min(counts)


def available_memory(root: Path = Path("/")) -> int:
    """In bytes: the least of what the machine has free, and what each cgroup above us has left."""
    amounts = [field(root / "proc/meminfo", "MemAvailable:") * KIB]
    # Only anonymous memory counts as used, since files' pages can be reclaimed.
    for folder in _cgroups(root, _VERSION_2):
        with suppress(OSError, ValueError):  # no such file, or "max"
            amounts.append(_number(folder / "memory.max") - field(folder / "memory.stat", "anon"))
    for folder in _cgroups(root, "memory"):
        with suppress(OSError, ValueError):
            amounts.append(_number(folder / "memory.limit_in_bytes") - field(folder / "memory.stat", "total_rss"))
    return min(amounts)


def room_in_process() -> int:
    """As `available_memory`, within this process's `ulimit -v`."""
    limit, _ = resource.getrlimit(resource.RLIMIT_AS)
    if limit == resource.RLIM_INFINITY:
        return available_memory()
    return min(available_memory(), limit - field(Path("/proc/self/status"), "VmSize:") * KIB)


@contextmanager
def at_most(more: int) -> Iterator[None]:
    """Meanwhile, this process gets a MemoryError if it asks for so many `more` bytes."""
    before = soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    wanted = field(Path("/proc/self/status"), "VmData:") * KIB + more
    resource.setrlimit(resource.RLIMIT_DATA, (wanted if soft == resource.RLIM_INFINITY else min(soft, wanted), hard))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)


def field(table: Path | str, name: str) -> int:
    """The number after `name` in one of the kernel's tables, which is given as its file or its text. Or 0."""
    found = re.search(rf"\n{name}\s+(\d+)", "\n" + (table if isinstance(table, str) else table.read_text()))
    return int(found[1]) if found else 0


def _number(path: Path) -> int:
    return int(path.read_text())


def _cgroups(root: Path, controller: str) -> Iterator[Path]:
    """The folder of our own cgroup, and of each one above it."""
    try:
        memberships = (root / "proc/self/cgroup").read_text()
    except OSError:
        return
    mount = root / "sys/fs/cgroup" / controller
    for controllers, name in re.findall(r"^\d+:(.*?):/(.*)$", memberships, re.M):
        if controller in controllers.split(","):
            own = Path(name)
            yield from (mount / group for group in (own, *own.parents))
