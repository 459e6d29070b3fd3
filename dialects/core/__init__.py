"""What every layer uses: errors, limits, tensor types and constants."""

import time

IMPORTED_AT = time.time_ns()
"""A file of ours that has changed since then may not be the code that is running."""
