"""Weight decay with the argument's name of Paddle 1.8."""

from __future__ import annotations

from graphc import regularizer as new

__all__ = ["L1Decay", "L1DecayRegularizer", "L2Decay", "L2DecayRegularizer"]


def L1Decay(regularization_coeff: float = 0.0) -> new.L1Decay:
    return new.L1Decay(regularization_coeff)


def L2Decay(regularization_coeff: float = 0.0) -> new.L2Decay:
    return new.L2Decay(regularization_coeff)


L1DecayRegularizer, L2DecayRegularizer = L1Decay, L2Decay
