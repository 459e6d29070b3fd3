"""The disk cache: a folder with one file for each key. Whatever goes wrong with it is a miss.

A file holds the value's large array, if it has one, so that this can be mapped. Then come a pickle
of the rest, the array's length, and a checksum of the key and all that. The file gets its name only
once it is whole, and is never changed.
"""

from __future__ import annotations

import logging
import mmap
import os
import pickle
import re
import stat
import tempfile
import time
import warnings
from contextlib import ExitStack, suppress
from importlib import import_module
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...dialects.errors import Error
from ..spill_file import digest, in_background, read_chunks

if TYPE_CHECKING:
    from ...dialects.core.types import Array

_GIGABYTES = 10
_MOST_FILES = 2000
"""Each write looks at all of them."""
_LENGTH, _CHECKSUM = -72, -64
"""The bytes at which these start, from the end of a file."""
_LEAST_TO_MAP = 4 << 20
"""Less is copied, since each mapping keeps a file open."""
_OURS = re.compile(r"[0-9a-f]{64}\.(relax|\w+\.draft)")
_NO_KEY_YET = "0" * 64
_SECONDS_TO_WRITE = 3600

_log = logging.getLogger("xdsl_relax.cache")


class Cache:
    def __init__(self) -> None:
        given = os.environ.get("XDSL_RELAX_CACHE_GB") or _GIGABYTES
        try:
            self.bound = int(float(given) * 1e9)
        except (ValueError, OverflowError):
            raise Error(f"XDSL_RELAX_CACHE_GB must be a number, but is {given!r:.80}") from None

    def load(self, key: str) -> Any:
        """The value, or `None`."""
        path = f"{key}.relax"
        try:
            path = _folder() / path
            with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
                if not _is_private(status := os.fstat(file.fileno())):
                    raise OSError("someone else could write to it")
                end = max(status.st_size + _CHECKSUM, 0)
                checksum = digest(chain([key.encode()], read_chunks(file, 0, end)))
                if os.pread(file.fileno(), -_CHECKSUM, end) != checksum.encode():
                    raise OSError("it is damaged")
                is_large = status.st_size >= _LEAST_TO_MAP
                data = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) if is_large else file.read()
        except OSError as error:
            _log.info("%s is not loaded: %s", path, error.strerror or error)
            return None
        with suppress(OSError):
            os.utime(path)
        _log.info("%s is loaded", path)
        length, view = int.from_bytes(data[_LENGTH:_CHECKSUM]), memoryview(data)
        return pickle.loads(view[length:_LENGTH], buffers=[view[:length]])

    def evict(self, folder: Path) -> None:
        """Keeps the entries that were used last, and drops the drafts of writers that died."""
        files: list[tuple[float, int, str]] = []
        for each in list(os.scandir(folder)):
            if _OURS.fullmatch(each.name):
                with suppress(FileNotFoundError):
                    files.append((each.stat().st_mtime, each.stat().st_size, each.path))
        room = self.bound
        for kept, (used, nbytes, path) in enumerate(sorted(files, reverse=True)):
            is_abandoned = path.endswith(".draft") and used < time.time() - _SECONDS_TO_WRITE
            if is_abandoned or kept >= _MOST_FILES or (room := room - nbytes) < 0:
                Path(path).unlink(missing_ok=True)


class CacheDraft(ExitStack[bool | None]):
    """An entry that is being written. Closing it drops whatever was not stored."""

    def __init__(self, cache: Cache) -> None:
        super().__init__()
        self._cache, self._array, self._begun = cache, memoryview(b""), self._begin

    def write_ahead(self, array: Array) -> None:
        """Weights take long to write, so a thread starts on them before the value is whole."""
        if _LEAST_TO_MAP <= array.nbytes <= self._cache.bound:
            self._array = array.data
            self._begun = self.enter_context(in_background(self._begin))

    def store(self, key: str, value: object) -> None:
        path, array = f"{key}.relax", self._array
        rest = pickle.dumps(value, 5, buffer_callback=lambda each: each.raw().obj is not array.obj)
        rest += array.nbytes.to_bytes(_CHECKSUM - _LENGTH)
        try:
            if array.nbytes + len(rest) - _CHECKSUM > self._cache.bound:
                raise OSError("it is larger than the cache")
            checksum = digest([key.encode(), array, rest])
            # Appending would make the draft anew if another process has evicted it meanwhile.
            with (draft := self._begun()).open("r+b") as file:
                file.seek(array.nbytes)
                file.writelines([rest, checksum.encode()])
            self._cache.evict(draft.replace(path := draft.with_name(path)).parent)
        except OSError as error:
            _log.info("%s is not written: %s", path, error.strerror or error)

    def _begin(self) -> Path:
        handle, name = tempfile.mkstemp(".draft", f"{_NO_KEY_YET}.", _folder())
        self.callback(_drop, name)
        with open(handle, "wb") as file:
            file.write(self._array)
        return Path(name)


def _drop(draft: str) -> None:
    with suppress(OSError):
        os.unlink(draft)


def _folder() -> Path:
    """Makes the folder if need be. One that others may write to gets a private one inside it."""
    given = os.environ.get("XDSL_RELAX_CACHE")
    try:
        folder = Path(
            given or import_module("platformdirs").user_cache_dir("xdsl-relax")
        ).expanduser()
    except (RuntimeError, KeyError):
        raise OSError("the user has no home folder, so set XDSL_RELAX_CACHE") from None
    folder.mkdir(0o700, parents=True, exist_ok=True)
    if not _is_private(folder.stat()):
        (folder := folder / f"user-{os.geteuid()}").mkdir(0o700, exist_ok=True)
        if not _is_private(folder.lstat()):
            problem = f"nothing is cached, because someone else could write to {folder}"
            warnings.warn(problem, stacklevel=1)
            raise OSError(problem)
    return folder


def _is_private(status: os.stat_result) -> bool:
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
