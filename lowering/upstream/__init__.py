"""To and from MLIR's own dialects: `linalg` on tensors, buffers, and loops."""
