"""The data sets of Paddle 1, as functions that give readers."""
