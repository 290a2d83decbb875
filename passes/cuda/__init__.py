"""The passes that compile for an NVIDIA GPU, and its thresholds."""
