"""The target processor: its vector width, registers and cache sizes."""

import ctypes
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from ....dialects.errors import Error
from ..object_code import llvm as llvm
from ..object_code import target_machine

CACHE_LINE = 64
PAGE = 4096
AT_HWCAP, DOTPROD_BIT = 16, 20
"""Where Linux's auxiliary vector shows that an AArch64 processor has `sdot`."""


@dataclass(frozen=True)
class Cpu:
    triple: str
    name: str
    features: frozenset[str]
    l1_bytes: int = 32 << 10
    l2_bytes: int = 512 << 10
    absent: tuple[str, ...] = ()
    """Features to do without. The name may imply some that a hypervisor has switched off."""

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def vector_bytes(self) -> int:
        return 64 if self.features >= _AVX512 else 32 if "avx2" in self.features else 16

    @property
    def registers(self) -> int:
        return 16 if self.is_x86 and self.vector_bytes < 64 else 32

    @property
    def converts_float16(self) -> bool:
        return not self.is_x86 or "f16c" in self.features

    @property
    def has_slow_gather(self) -> bool:
        """AMD's gathers and scatters are microcoded, and slower than their lanes one by one."""
        return self.name.startswith("znver")

    @property
    def halves_per_cycle(self) -> int:
        """Roughly, the products of 16-bit numbers in a cycle. Zen 4 takes a vector in two parts."""
        is_wide = self.vector_bytes == 64 and "avx512vnni" in self.features
        return 64 if is_wide and self.name != "znver4" else 32

    def permutes(self, count: int) -> bool:
        """Whether one instruction can look up that many bytes in a pair of registers."""
        return count <= 64 and "avx512vbmi" in self.features

    def lanes(self, dtypes: Iterable[str]) -> int:
        """The number of lanes at which the widest of `dtypes` fills one vector register."""
        return self.vector_bytes // max(4, *(np.dtype(each).itemsize for each in dtypes))

    def runs_on(self, other: "Cpu") -> bool:
        return self.is_x86 == other.is_x86 and self.features <= other.features

    @property
    def target(self) -> tuple[str, str, str]:
        """As LLVM names it: the triple, the model and the features."""
        flags = [*(f"+{e}" for e in sorted(self.features)), *(f"-{e}" for e in self.absent)]
        # VAES came with quick 64-bit division, which LLVM need not guard with a 32-bit one.
        flags += ["-idivq-to-divl"] * ("vaes" in self.features)
        flags += ["+prefer-no-gather", "+prefer-no-scatter"] * self.has_slow_gather
        return self.triple, self.name, ",".join(flags)

    def machine(self, for_linker: bool = False) -> Any:
        return target_machine(*self.target, for_linker=for_linker)


@cache
def host() -> Cpu:
    triple, caches = llvm.get_process_triple(), _cache_sizes()
    reported: dict[str, bool] = dict(llvm.get_host_cpu_features())
    if not triple.startswith("x86_64"):
        reported["dotprod"] = _has_dotprod()
    return Cpu(
        triple,
        llvm.get_host_cpu_name(),
        frozenset(name for name, has in reported.items() if has),
        caches.get("1", Cpu.l1_bytes),
        caches.get("2", Cpu.l2_bytes),
        tuple(sorted(name for name, has in reported.items() if not has)),
    )


def _has_dotprod() -> bool:
    """Asks the operating system, since LLVM does not report this feature of AArch64."""
    libc = ctypes.CDLL(None)
    if sys.platform == "linux":
        return bool(libc.getauxval(ctypes.c_ulong(AT_HWCAP)) >> DOTPROD_BIT & 1)
    answer = ctypes.c_int(0)  # It stays 0 if macOS does not know the name.
    place = ctypes.byref(answer), ctypes.byref(ctypes.c_size_t(ctypes.sizeof(answer)))
    libc.sysctlbyname(b"hw.optional.arm.FEAT_DotProd", *place, None, ctypes.c_size_t(0))
    return bool(answer.value)


def _cache_sizes() -> dict[str, int]:
    """The size of each level of data cache, if the operating system reports it."""
    sizes: dict[str, int] = {}
    for folder in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
        facts = {each.name: each for each in folder.iterdir()}
        if {"type", "level", "size"} <= facts.keys() and "Instr" not in facts["type"].read_text():
            kibibytes = facts["size"].read_text().strip().removesuffix("K")
            sizes[facts["level"].read_text().strip()] = int(kibibytes) << 10
    return sizes


# The levels of the x86-64 ABI, with each feature that LLVM takes instructions from.
_V2 = frozenset({"sse3", "ssse3", "cx16", "sse4.1", "sse4.2", "popcnt"})
_V3 = _V2 | {"avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe"}
_AVX512 = frozenset({"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"})
_FAMILIES = {
    "sse4": ("x86_64", "x86-64-v2", _V2),
    "avx2": ("x86_64", "x86-64-v3", _V3),
    "avx512": ("x86_64", "x86-64-v4", _V3 | _AVX512),
    "vnni": ("x86_64", "x86-64-v4", _V3 | _AVX512 | {"avx512vnni"}),
    "neon": ("aarch64", "generic", frozenset[str]()),
    "dotprod": ("aarch64", "generic", frozenset({"dotprod"})),
}


def find_cpu(name: str | None) -> Cpu:
    """The host, or a family of processors by its vector instructions."""
    if name in (None, "host"):
        return host()
    if name not in _FAMILIES:
        raise Error(f"unknown cpu {name!r}: choose from {', '.join(['host', *_FAMILIES])}")
    architecture, model, features = _FAMILIES[name]
    return Cpu(f"{architecture}-{host().triple.partition('-')[2]}", model, features)
