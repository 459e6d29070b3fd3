"""What every layer uses: errors, limits, tensor types and constants."""
