"""When to compile. Work is counted and never timed, and no cache is asked, so a script repeats bit for bit."""

from __future__ import annotations

import enum
import os

from graphc.eager.work import Work
from graphc.graph.errors import ArgumentError, located

# In nanoseconds, like all work. It includes the microkernels that all share, less what importing graphc has earned.
_LOADING_THE_COMPILER = 250_000_000
_SHARE = 0.22  # Of the time on NumPy alone, by which compiling may prolong a script that ends at the worst moment.
_TRUSTED = 0.9  # Of what a kernel saves, which may go into compiling too.
_SOON = 50  # A kernel that has missed this part of its cost gets credit reserved.
_CLEARLY = 1.5  # By so much it must lead another, since the counts of one step come in one after another.
_MOST_CANDIDATES = 256
_CALLS_AHEAD = 300  # That are expected of an op which has recurred.


class Policy(enum.StrEnum):
    AUTO = enum.auto()
    NUMPY = enum.auto()
    NATIVE = enum.auto()


def policy() -> Policy:
    setting = os.environ.get("GRAPHC_EAGER") or Policy.AUTO
    if setting not in tuple(Policy):
        raise located(ArgumentError, f"GRAPHC_EAGER must be 'auto', 'numpy' or 'native', not {setting!r}")
    return Policy(setting)


class Budget:
    """The time that the process may still spend on compiling."""

    __slots__ = ("_has_compiler", "candidates", "credit", "kernels")

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.credit: float = -_LOADING_THE_COMPILER
        self.kernels = 0  # How many were made.
        self.candidates: dict[Heat, tuple[float, float]] = {}  # How much of its cost each has missed, and that cost.
        self._has_compiler = False

    def note_candidate(self, heat: Heat, merit: float, cost: float) -> None:
        if len(self.candidates) > _MOST_CANDIDATES:
            self.candidates.clear()  # Those that recur come back.
        self.candidates[heat] = merit, cost

    def reserved_above(self, merit: float) -> float:
        """While credit is short, it goes to the kernels that repay it soonest."""
        return sum([cost for other, cost in list(self.candidates.values()) if other > _CLEARLY * merit])

    def note_compiled_function(self) -> None:
        """The user has asked for the compiler, so neither it nor a kernel for the function's loss need be earned."""
        if not self._has_compiler:
            self.credit, self._has_compiler = self.credit + 3 * _LOADING_THE_COMPILER, True


BUDGET = Budget()


def earnings(work: Work) -> float:
    """What a native call adds to the budget."""
    return _SHARE * work.time + _TRUSTED * work.sure_gain


class Heat:
    """What a kernel would have saved so far."""

    __slots__ = ("_gain",)

    def __init__(self) -> None:
        self._gain = 0.0

    def is_due(self, work: Work, budget: Budget = BUDGET) -> bool:
        """Count a call that is about to run on NumPy. If its kernel is to be compiled instead, pay for that."""
        expected = _CALLS_AHEAD * work.gain if self._gain else 0
        self._gain = gain = self._gain + work.gain
        budget.credit = credit = budget.credit + _SHARE * work.time
        cost = work.compiling
        if _SOON * gain > cost:
            budget.note_candidate(self, gain / cost, cost)
        if credit < cost or gain + expected < 0.75 * cost or credit < cost + budget.reserved_above(gain / cost):
            return False
        budget.credit, self._gain = credit - cost, 0
        budget.candidates.pop(self, None)
        return True
