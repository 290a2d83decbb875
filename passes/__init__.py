"""Transformations of Programs, from autodiff down to the plan of kernels and buffers."""
