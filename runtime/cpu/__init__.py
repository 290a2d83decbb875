"""The CPU's code: kernels, the matrix microkernel, the thread pool, and extern kernels."""
