"""How each loop nest runs: its vector axis, register tile, tasks and packing."""
