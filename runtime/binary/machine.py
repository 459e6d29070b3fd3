"""The cores and the memory that a process may use, within its container's cgroup limits.

Python runs the `@native` functions as they are, and an export has them compiled.
"""

import ctypes
import gc
import os
import sys
from collections.abc import Generator, Sequence
from contextlib import contextmanager
from functools import cache

from ...dialects.core.limits import MAX_LIVE_BYTES
from .host.language import WORD_BYTES, Words, libc, native, stack

CPU_FILES = "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"
MEMORY_FILES = "memory.max", "memory.limit_in_bytes"
"""Those of cgroup v2, and then of v1."""

_MOST_THREADS_PER_CORE = 8
_MASK_BYTES = 1024
_LINE_BYTES = 4096
_MANY_OBJECTS = 50_000


@native
def thread_count(asked: int) -> int:
    """How many threads to use. Asking for 0 gives one for each core."""
    available = cores()
    if asked > 0:
        return min(asked, _MOST_THREADS_PER_CORE * available)
    return available


@native
def cores() -> int:
    """The number of cores that we may run on, capped by the CPU quota, which is rounded up."""
    count, mask = libc.sysconf(os.sysconf_names["SC_NPROCESSORS_ONLN"]), stack(_MASK_BYTES)
    if sys.platform == "linux" and not libc.sched_getaffinity(0, _MASK_BYTES, mask):
        count = libc.__sched_cpucount(_MASK_BYTES, mask)
    return within_cgroups(max(count, 1), CPU_FILES, "")


@native
def memory_bytes() -> int:
    """The physical memory, capped by the hard memory limit."""
    pages = libc.sysconf(os.sysconf_names["SC_PHYS_PAGES"])
    return within_cgroups(pages * libc.getpagesize(), MEMORY_FILES, "")


@native
def memory_limit() -> int:
    """The most that a program's tensors may take at once."""
    return min(MAX_LIVE_BYTES, memory_bytes())


def trim_heap() -> None:
    """Gives freed memory back to the system. Of the C libraries, only GNU's needs to be asked."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def collect_garbage() -> None:
    """Does now, while another core has work, the collection that `rare_collections` has put off."""
    if gc.isenabled() and gc.get_count()[0] > _MANY_OBJECTS:
        gc.collect(0)


@cache
def age_imports() -> None:
    """Moves all objects to the oldest generation, unscanned, once the compiler is imported."""
    if gc.isenabled() and gc.get_count()[0] > _MANY_OBJECTS and not gc.get_freeze_count():
        gc.freeze()
        gc.unfreeze()


@contextmanager
def rare_collections() -> Generator[None]:
    """A compilation makes many objects, which live on. Scanning them took 30% of its time."""
    usual = gc.get_threshold()
    gc.set_threshold(usual[0] and max(usual[0], 2_000_000))
    try:
        yield
    finally:
        gc.set_threshold(*usual)


@native
def within_cgroups(limit: int, files: Sequence[str], root: str) -> int:
    """Lowers `limit` to those in `files`, in each cgroup of ours. All paths start with `root`."""
    if sys.platform == "linux" and (groups := _open(root, "proc/self/cgroup")):
        controllers, group = stack(_LINE_BYTES), stack(_LINE_BYTES)
        while libc.fscanf(groups, "%*d%4095[^/]%4095[^\n]", controllers, group) == 2:
            if libc.strstr(controllers, files[0].partition(".")[0]) or libc.strstr(
                controllers, "::"
            ):
                limit = _within_group(limit, files, root, controllers, group)
        libc.fclose(groups)
    return limit


@native
def _within_group(limit: int, files: Sequence[str], root: str, controllers: int, group: int) -> int:
    """Finds the group's folders. `controllers` is like `:cpu,cpuacct:`, or is `::` in version 2."""
    line, path = stack(_LINE_BYTES), stack(_LINE_BYTES)
    wanted, subtree, folder = stack(_LINE_BYTES), stack(_LINE_BYTES), stack(_LINE_BYTES)
    if libc.sscanf(controllers, ":%[^:]", wanted) < 1:
        libc.strcpy(wanted, "cgroup2")
    if mounts := _open(root, "proc/self/mountinfo"):
        while libc.fgets(line, _LINE_BYTES, mounts):
            if (
                (kind := libc.strstr(line, " - cgroup"))
                and libc.strstr(kind, wanted)
                and libc.sscanf(line, "%*s %*s %*s %s %s", subtree, folder) == 2
                and (below := _below(_unescaped(subtree), group))
            ):
                libc.snprintf(path, _LINE_BYTES, "%s%s", root, _unescaped(folder))
                end = path + libc.strlen(path)
                libc.snprintf(end, path + _LINE_BYTES - end, "%s/", below)
                # The limits of the group's ancestors bind it too.
                while slash := libc.strrchr(end, ord("/")):
                    libc.memset(slash, 0, 1)
                    limit = _within_folder(limit, files, path)
        libc.fclose(mounts)
    return limit


@native
def _within_folder(limit: int, files: Sequence[str], folder: int) -> int:
    """The files hold an amount, and perhaps a period to divide it by. `max` and -1 mean none."""
    numbers, count = Words(stack(2 * len(files) * WORD_BYTES)), 0
    numbers[1] = 1
    for name in files:
        if file := _open(folder, name):
            count += max(
                libc.fscanf(file, "%lld %lld", numbers.at(count), numbers.at(count + 1)), 0
            )
            libc.fclose(file)
    if count and numbers[0] > 0 and numbers[1] > 0:
        return min(limit, (numbers[0] - 1) // numbers[1] + 1)
    return limit


@native
def _below(folder: int, path: int) -> int:
    """The rest of `path` after `folder`, or 0 if it lies elsewhere."""
    length = libc.strlen(folder) * (libc.strcmp(folder, "/") != 0)
    if libc.strncmp(path, folder, length) or libc.strcspn(path + length, "/"):
        return 0
    if libc.strstr(path + length, "/.."):  # The group is outside our namespace.
        return 0
    return path + length


@native
def _unescaped(path: int) -> int:
    """The kernel writes spaces and backslashes in a mount's paths as octal escapes."""
    rest = path
    while (escape := libc.strchr(rest, ord("\\"))) and libc.strlen(escape) > 3:
        libc.sscanf(rest := escape + 1, "%3hho", escape)
        libc.memmove(rest, escape + 4, libc.strlen(escape + 4) + 1)
    return path


@native
def _open(folder: int | str, name: str) -> int:
    path = stack(_LINE_BYTES)
    libc.snprintf(path, _LINE_BYTES, "%s/%s", folder, name)
    return libc.fopen(path, "re")
