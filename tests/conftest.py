import gc
import os

import ml_dtypes  # noqa: F401  (so that tests can give NumPy narrow dtypes by name)
from hypothesis import HealthCheck, settings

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


def pytest_collection_finish():
    """Spares the garbage collector from scanning the modules and recorded cases over and over."""
    gc.freeze()
    gc.set_threshold(20_000)
