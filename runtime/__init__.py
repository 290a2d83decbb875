"""From a plan of kernels to running machine code."""
