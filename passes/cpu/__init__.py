"""The CPU's passes: its tuning, the panels of matrix products, tasks for threads, and vector schedules."""
