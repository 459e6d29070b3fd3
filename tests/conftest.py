import gc
import os
from itertools import groupby

import ml_dtypes  # noqa: F401  (so that tests can give NumPy narrow dtypes by name)
from hypothesis import HealthCheck, settings

FEWEST_CASES = 2

# Also for the processes that tests start. Those of the cache give it a folder of their own.
os.environ["XDSL_RELAX_CACHE_GB"] = "0"

# The same examples on every run, and no verdict that depends on how busy the machine is.
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--every", type=int, default=1, help="run one in so many cases of each test")


def pytest_collection_modifyitems(config, items):
    """Keeps evenly spaced cases of each test, and at least `FEWEST_CASES`."""
    kept = []
    for _, group in groupby(items, lambda item: item.nodeid.partition("[")[0]):
        cases = list(group)
        count = min(len(cases), max(FEWEST_CASES, len(cases) // config.getoption("every")))
        # The place in a stretch varies, or the last parameter would always have one value.
        for n in range(count):
            stretch = cases[n * len(cases) // count : (n + 1) * len(cases) // count]
            kept.append(stretch[(n + n // len(stretch)) % len(stretch)])
    config.hook.pytest_deselected(items=list(set(items) - set(kept)))
    items[:] = kept


def pytest_collection_finish():
    """Spares the garbage collector from scanning the modules and recorded cases over and over."""
    gc.freeze()
    gc.set_threshold(20_000)
