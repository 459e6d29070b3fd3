"""Opens and builds a source, unless the cache has the answer.

The cache has three kinds of entry for a program. One has its signature, and names its data files.
One has a binary. These two list the registrations that were read to make them, and serve only a
process that has registered none of those. The third is for a program that does depend on a user's
Python code: it has the objects of its kernels, by their LLVM IR. One more entry, for all programs,
has the object of the host runtime.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import closing, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from ..dialects.core.registrations import Key, Snapshot
from ..dialects.core.sizes import Dim
from ..dialects.errors import Error, LinkError
from .binary import machine
from .binary.cache import Cache, CacheDraft
from .options import Built, Options
from .sources import fingerprints
from .sources.contents import Contents
from .sources.kinds import open_contents
from .sources.source import Source

if TYPE_CHECKING:
    from ..dialects.core.types import Array, GivenShape
    from ..lowering.native.binary import Binary
    from .build import Link
    from .externs import Externs


def open_source(
    given: Any,
    options: Options,
    entry: str | None = None,
    shapes: Mapping[Any, GivenShape] | None = None,
) -> Source:
    contents, registrations = open_contents(given, entry), Snapshot()
    stored = _Entry(options, contents, registrations, "signature", shapes)
    if found := stored.load():
        signature, data_files = found
        return Source(contents, signature, contents.digests_of(data_files), registrations)
    source = Source.read(contents, shapes, registrations)
    stored.store((source.signature, list(source.data_files)))
    return source


def find_or_build(
    source: Source, options: Options, externs: Externs | None, link: Link, is_last: bool
) -> Built:
    if options.backend != "native":
        from .build import build

        return build(source, options, link, None, is_last)
    from ..lowering.native.planning.cpu import find_cpu, host

    if not (cpu := find_cpu(options.cpu)).runs_on(host()):
        raise Error(f"code for {options.cpu} cannot run on this {host().name}")
    facts = (
        source.shapes,
        ascii(replace(options, threads=None, specialize=False, externs=None, patience=0)),
        ascii(vars(cpu) | {"features": sorted(cpu.features)}),
    )
    contents, data_files = source.contents, dict(source.data_files)
    whole = _Entry(options, contents, source.registrations, "binary", data_files, *facts)
    if (found := whole.load()) and is_usable(found, externs):
        return found
    from .backends.workers import ObjectCompiler
    from .build import build

    machine.age_imports()
    kernels = _Entry(options, contents, None, "objects", *facts)
    runtime = _Entry(options, None, None, "host runtime", cpu.triple)
    known, known_host = kernels.load() or dict[str, bytes](), runtime.load()
    with closing(whole):
        with ObjectCompiler(cpu, known, known_host, whole.write_ahead) as compiler:
            built = build(source, options, link, compiler, is_last)
        if not known_host:
            runtime.store(compiler.host)
        if not whole.store(built) and compiler.compiled.keys() - known:
            kernels.store(compiler.compiled)
    return built


class _Entry:
    """One place in the cache. It is always empty if the cache is off, or has no key for it."""

    def __init__(
        self,
        options: Options,
        contents: Contents | None,
        registrations: Snapshot | None,
        *parts: Any,
    ) -> None:
        """Without `registrations`, the value must be right for any program and any rules."""
        self._registrations, self._parts = registrations or Snapshot(), None
        if options.backend == "native" and options.cache:
            self._cache, digest = Cache(), contents and contents.digest
            if self._cache.bound > 0 and _is_plain(parts) and (digest or not registrations):
                self._parts, self._draft = (digest, parts), CacheDraft(self._cache)

    def load(self) -> Any:
        key = self._parts and fingerprints.key(self._parts)
        used, value = (key and self._cache.load(key)) or ((), None)
        return value if self._is_untouched(used) else None

    def _is_untouched(self, used: Iterable[Key]) -> bool:
        return self._registrations.values.keys().isdisjoint(used)

    def write_ahead(self, weights: Array) -> None:
        if self._parts and self._is_untouched(self._registrations.used):
            self._draft.write_ahead(weights)

    def store(self, value: object) -> bool:
        """Whether the value has a place, which it lacks if a user's registration has shaped it."""
        key = self._parts and not self._registrations.has_mattered and fingerprints.key(self._parts)
        if key:
            with self._draft as draft:
                draft.store(key, (self._registrations.used, value))
        return bool(key)

    def close(self) -> None:
        if self._parts:
            self._draft.close()


def _is_plain(value: Any) -> bool:
    """Whether the `repr` of shapes says all about them."""
    kind = type(cast(object, value))
    if kind in (dict, list, tuple):
        return all(map(_is_plain, value.items() if kind is dict else value))
    return isinstance(value, int | np.integer | str | Dim | None)


def is_usable(built: Built, externs: Externs | None) -> bool:
    """Whether another process's binary can run here. If not, compiling says what is wrong."""
    from ..lowering.native.binary import Invoke
    from ..lowering.native.planning.cpu import host

    binary = cast("Binary", built.code)
    with suppress(LinkError):
        for call in binary.instructions.stops.values():
            if isinstance(call, Invoke):
                if externs is None:
                    return False
                externs[call.name].check_signature([e.dtype for e in (*call.inputs, *call.results)])
        runs = binary.cpu.triple == host().triple and binary.cpu.runs_on(host())
        return runs and built.memory <= machine.memory_limit()
    return False
