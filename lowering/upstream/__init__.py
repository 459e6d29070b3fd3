"""To and from MLIR's own dialects: `linalg` on tensors, buffers, and loops."""

from ...dialects import dialect as dialect  # registers the built-in ops
