"""The Plan, the second IR: steps over flat buffers, whose loop nests store scalar expressions."""
