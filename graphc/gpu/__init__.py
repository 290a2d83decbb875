"""NVIDIA cards, through their driver: contexts, memory and copies. Nothing here knows of tensors or kernels."""
