"""From stages to loop nests over flat buffers."""
