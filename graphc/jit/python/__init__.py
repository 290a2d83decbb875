"""Tracing Python itself: what a function reads becomes guards, what it writes effects, and its control flow ops.

The function never touches anything that outlives the call. It gets stand-ins, so a trace can be dropped at any point.
"""
