"""Bytes that are seldom needed again, kept out of memory, and the digest that tells bytes apart."""

from __future__ import annotations

import io
import os
import tempfile
import weakref
from bisect import bisect
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent import futures
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from itertools import accumulate, chain, islice, pairwise, starmap
from pathlib import Path
from typing import IO, Any, TypeVar, cast

from blake3 import blake3

from ..dialects.errors import Error

LARGE = 8 << 20
"""Fewer bytes stay in memory, since more keep a file open."""
_MOST_PARTS_AT_ONCE, _MOST_BYTES_AT_ONCE = 1024, 1 << 30
"""The limits of one system call."""

_Result = TypeVar("_Result")


def digest(chunks: Iterable[Any]) -> str:
    hash = blake3()
    for each in chunks:
        hash.update(each)
    return hash.hexdigest()


def read_chunks(file: IO[bytes], start: int, stop: int) -> Iterator[bytes]:
    """Leaves the file's position alone, which threads and forks share."""
    step = 1 << 18
    return (os.pread(file.fileno(), min(step, stop - at), at) for at in range(start, stop, step))


@contextmanager
def in_background(job: Callable[[], _Result]) -> Generator[Callable[[], _Result]]:
    """Yields a function that awaits the job's result. If there is no thread, it does the job."""
    with ExitStack() as threads:
        with suppress(RuntimeError):  # Python is exiting, or has no thread to give.
            job = threads.enter_context(futures.ThreadPoolExecutor(1, "relax")).submit(job).result
        yield job


def _read_between(file: IO[bytes], bounds: Sequence[int]) -> list[bytes]:
    """Fills many parts at each system call, since a thread then has to wait for the GIL."""
    parts, at = [io.BytesIO(bytes(stop - start)) for start, stop in pairwise(bounds)], 0
    while at < bounds[-1]:
        first, limit = bisect(bounds, at) - 1, at + _MOST_BYTES_AT_ONCE
        batch = islice(zip(parts, bounds), first, first + _MOST_PARTS_AT_ONCE)
        views = (e.getbuffer()[max(at - n, 0) : limit - n] for e, n in batch if n < limit)
        at += os.preadv(file.fileno(), list(views), at) or bounds[-1]  # It may have been cut short.
    return [each.getvalue() for each in parts]


class SpillFile:
    """Strings of bytes that never change. They are in memory, or end to end in a file."""

    def __init__(self, *parts: bytes) -> None:
        self._parts: Sequence[bytes] = parts
        self._bounds = list(accumulate(map(len, parts), initial=0))
        self._file: IO[bytes] | None = None
        self._borrowed_from: str | None = None
        """The name of the file, if that is the user's."""

    @staticmethod
    def of_file(path: Path) -> SpillFile:
        """The file may then be deleted or replaced. If it is written to, reading is refused."""
        if (size := path.stat().st_size) < LARGE:
            return SpillFile(path.read_bytes())
        data = SpillFile()
        data._bounds, data._borrowed_from = [0, size], str(path)
        data._keep(path.open("rb"))
        data.digest  # noqa: B018, since the file may change later
        return data

    @property
    def size(self) -> int:
        return self._bounds[-1]

    @property
    def is_large(self) -> bool:
        return self.size >= LARGE

    @cached_property
    def digest(self) -> str:
        return digest(read_chunks(self._file, 0, self.size) if self._file else self._parts)

    def parts(self) -> Sequence[bytes]:
        return self._between(self._bounds) if self._file else self._parts

    def peek(self, start: int, stop: int) -> bytes:
        """Some of the bytes, with no check that the user's file is unchanged."""
        if self._file is None:
            return self.read()[start:stop]
        return os.pread(self._file.fileno(), stop - start, start)

    @contextmanager
    def reading(self, spans: Sequence[tuple[int, int]]) -> Generator[Iterator[bytes]]:
        """Yields the bytes of each span in turn. A thread reads them until one is asked for."""

        def in_turn() -> Iterator[bytes]:
            parts = awaited()
            for start, stop in spans:  # Each is let go of, since protobuf keeps a copy.
                yield parts.pop(start) if start < stop else b""

        if self._file is None:
            yield starmap(self.peek, spans)
            return
        bounds = sorted({0, self.size, *chain(*spans)})
        with in_background(lambda: dict(zip(bounds, self._between(bounds)))) as awaited:
            yield in_turn()

    def _between(self, bounds: Sequence[int]) -> list[bytes]:
        parts = _read_between(cast(IO[bytes], self._file), bounds)
        if self._borrowed_from and digest(parts) != self.digest:
            raise Error("has changed since `compile` was given it", self._borrowed_from)
        return parts

    def read(self) -> bytes:
        return b"".join(self.parts())

    def spill(self, takes_copy: bool = False) -> None:
        """Moves many bytes to a file without a name, if the disk has room.

        With `takes_copy`, also those of the user's file.
        """
        if takes_copy and self._borrowed_from:
            self._parts, self._file, self._borrowed_from = self.parts(), None, None
        if self._file is None and self.is_large:
            with suppress(OSError), tempfile.TemporaryFile() as file:
                file.writelines(self._parts)
                file.flush()
                self._keep(open(os.dup(file.fileno()), "rb"))  # noqa: SIM115

    def _keep(self, file: IO[bytes]) -> None:
        weakref.finalize(self, file.close).atexit = False
        self._file, self._parts = file, ()

    def __reduce__(self) -> tuple[Any, ...]:
        return SpillFile, tuple(self.parts())
