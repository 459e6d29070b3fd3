"""Reading a user's file in parts, on a thread."""

import os

import numpy as np
import pytest
from support import refused

from xdsl_relax.runtime import spill_file
from xdsl_relax.runtime.spill_file import SpillFile

DATA = np.random.default_rng(0).bytes(10_000)
SPANS = [(0, 0), (2, 900), (900, 900), *((n, n + 2) for n in range(900, 9000, 3)), (9000, 9999)]


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(spill_file, "LARGE", 1)
    (tmp_path / "data").write_bytes(DATA)
    return tmp_path / "data"


@pytest.mark.parametrize("most_bytes", [1, 77, 1 << 30])
def test_each_span_has_its_bytes_however_many_calls_they_take(path, most_bytes, monkeypatch):
    monkeypatch.setattr(spill_file, "_MOST_BYTES_AT_ONCE", most_bytes)
    for data in SpillFile.of_file(path), SpillFile(DATA):
        with data.reading(SPANS) as parts:
            assert list(parts) == [DATA[start:stop] for start, stop in SPANS]


def test_they_are_read_though_no_thread_starts(path, monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr("threading.Thread.start", refuse)
    with SpillFile.of_file(path).reading(SPANS) as parts:
        assert list(parts) == [DATA[start:stop] for start, stop in SPANS]


@pytest.mark.parametrize("change", ["cut short", "between spans"])
def test_a_file_that_has_changed_is_refused(path, change):
    data = SpillFile.of_file(path)
    if change == "cut short":
        os.truncate(path, 5000)
    else:
        path.write_bytes(bytes([DATA[0] ^ 1]) + DATA[1:])
    with refused("has changed since"), data.reading(SPANS) as parts:
        next(parts)
