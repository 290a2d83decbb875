"""The back end for NVIDIA GPUs: kernels as PTX, and the generated host code that queues them."""
