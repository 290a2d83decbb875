"""Reading the models that Paddle exports: `.json` and `.pdmodel` graphs, with their weights."""

from graphc.paddle_models.finding import Export, find, read_model

__all__ = ["Export", "find", "read_model"]
