"""Compiles LLVM modules in worker processes, while Python goes on to write the next ones.

Threads would not do, because llvmlite holds one lock around all of LLVM. A worker is a new
interpreter, so it inherits no lock and never runs the user's script. It ends when its pipe closes.
"""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from heapq import heappop, heappush
from pathlib import Path
from typing import IO, Self, cast

from ...dialects.core.types import Array
from ...lowering.native import object_code as program
from ...lowering.native.codegen.module import Modules
from ...lowering.native.planning.cpu import Cpu
from ..binary.host.driver import FOR_PYTHON
from ..binary.host.translator import translate
from ..binary.machine import collect_garbage, cores
from ..spill_file import digest

_TEXT_FOR_A_WORKER = 100_000
"""The characters of IR that take LLVM about as long as a worker takes to start."""
_OPS_FOR_A_WORKER = 200
"""A program of this many ops is likely to have that much IR."""
_MOST_WORKERS = 7
"""Python writes IR too slowly to keep more of them busy."""
_HOST = "host runtime"


class ObjectCompiler(Modules):
    """Leaving it as a context manager ends its workers."""

    def __init__(
        self,
        cpu: Cpu,
        known: Mapping[str, bytes] | None = None,
        host: bytes | None = None,
        on_packed: Callable[[Array], None] = lambda weights: None,
    ) -> None:
        """`known` has objects for this processor, by the digest of their IR.

        `host` is that of the host runtime.
        """
        super().__init__(cpu)
        self._known, self.host, self._on_packed = known or {}, host, on_packed
        self.compiled: dict[str, bytes | None] = {}
        """The objects of this program, by the digest of their IR."""
        self._waiting: list[tuple[int, str, str]] = []
        """A heap in which the longest text is first, so that all cores finish together."""
        self._backlog, self._is_closed, self._changed = 0, False, threading.Condition()
        self._workers: list[tuple[subprocess.Popen[bytes], threading.Thread]] = []
        self._most_workers = min(cores() - 1, _MOST_WORKERS) if _has_interpreter() else 0

    def expect(self, ops: int) -> None:
        """A large program's first worker starts now, and compiles the host runtime meanwhile."""
        if ops >= _OPS_FOR_A_WORKER and not self._known and self._start_worker() and not self.host:
            self._put(_HOST, translate(FOR_PYTHON, self.cpu))

    def add(self, text: str) -> None:
        key = digest([text.encode()])
        self.compiled[key] = self._known.get(key)
        if key not in self._known:
            self._put(key, text)
        if self._backlog > _TEXT_FOR_A_WORKER * (len(self._workers) + 1):
            self._start_worker()

    def packed(self, weights: Array) -> None:
        self._on_packed(weights)

    def objects(self) -> Sequence[bytes]:
        """Compiles here what no worker has taken, and then what one has failed at."""
        machine = self.cpu.machine()
        self._close()
        for threads in ([], [thread for _, thread in self._workers]):
            for each in filter(threading.Thread.is_alive, threads):
                each.join()
            for batch in self._batches(share=0):
                self.compiled.update(program.objects_of(batch, machine))
                collect_garbage()  # By now each worker has a batch that lasts through this.
            collect_garbage()
        self.host = self.host or self.compiled.pop(_HOST, None) or _host_runtime(self.cpu)
        return [*cast(Iterator[bytes], self.compiled.values()), self.host]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._close()
        for process, thread in self._workers:
            process.kill()
            if thread.is_alive():
                thread.join()
            with suppress(OSError), process:  # closes the pipes, and reaps it
                pass

    def _put(self, key: str, text: str) -> None:
        with self._changed:
            heappush(self._waiting, (-len(text), key, text))
            self._backlog += len(text)
            self._changed.notify()

    def _close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()

    def _batches(self, share: float) -> Iterator[dict[str, str]]:
        """Yields one text at a time, and once all are written, a share of those that are left."""
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting or self._is_closed)
                if not self._waiting:
                    return
                batch, room = dict[str, str](), share * self._backlog if self._is_closed else 0
                while self._waiting and (not batch or self._longest_text() < room):
                    _, key, text = heappop(self._waiting)
                    batch[key], room = text, room - len(text)
                    self._backlog -= len(text)
            yield batch

    def _longest_text(self) -> int:
        return len(self._waiting[0][-1])

    def _start_worker(self) -> bool:
        """Whether there is one more."""
        if len(self._workers) >= self._most_workers:
            return False
        try:
            process = subprocess.Popen(
                [sys.executable, "-S", "-P", program.__file__, *self.cpu.target],
                bufsize=1 << 20,  # since the feeder waits for the GIL after each system call
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env=os.environ | {"PYTHONPATH": str(Path(program.llvm.__file__).parents[2])},
                start_new_session=True,  # so that Ctrl-C reaches only this process
            )
            thread = threading.Thread(None, self._feed, "relax", (process,), daemon=True)
            self._workers.append((process, thread))
            thread.start()
        except (OSError, RuntimeError):  # The system has no process or no thread to give.
            self._most_workers = 0
        return self._most_workers > 0

    def _feed(self, process: subprocess.Popen[bytes]) -> None:
        requests, answers = cast(IO[bytes], process.stdin), cast(IO[bytes], process.stdout)
        for batch in self._batches(share=1 / (self._most_workers + 2)):
            try:
                requests.write(pickle.dumps(batch))
                requests.flush()
                self.compiled.update(pickle.load(answers))
            except Exception:  # Whatever became of the worker, this process can do without it.
                for key, text in batch.items():
                    self._put(key, text)
                return


def _has_interpreter() -> bool:
    """In a frozen or an embedding application, `sys.executable` would start that application."""
    return not hasattr(sys, "frozen") and Path(sys.executable or "").name.startswith("python")


@cache
def _host_runtime(cpu: Cpu) -> bytes:
    return program.object_code(translate(FOR_PYTHON, cpu), cpu.machine())
