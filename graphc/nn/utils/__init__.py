"""Reparametrisations, and functions of all of a model's parameters."""

from graphc.nn.layer.reparametrized import remove_weight_norm, spectral_norm, weight_norm
from graphc.nn.utils.parameters import clip_grad_norm_, clip_grad_value_, parameters_to_vector, vector_to_parameters

__all__ = [
    "clip_grad_norm_",
    "clip_grad_value_",
    "parameters_to_vector",
    "remove_weight_norm",
    "spectral_norm",
    "vector_to_parameters",
    "weight_norm",
]
