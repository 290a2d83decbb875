"""Named streams of random numbers, which trainers set up even for one process."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping

from graphc.graph.errors import ArgumentError, located
from graphc.tracing import random_bits
from graphc.tracing.random_bits import Generator

__all__ = ["RNGStatesTracker", "get_rng_state_tracker"]


class RNGStatesTracker:
    """Each stream takes the place of eager mode's generator inside `rng_state`, and goes on from there next time."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.states_, self.seeds_ = dict[str, int](), set[int]()

    def add(self, name: str, seed: int) -> None:
        if name in self.states_ or seed in self.seeds_:
            raise located(ArgumentError, f"there is a stream with the name {name!r} or the seed {seed} already")
        self.seeds_.add(seed)
        self.states_[name] = random_bits.state_after(seed)

    def get_states_tracker(self) -> dict[str, int]:
        return dict(self.states_)

    def set_states_tracker(self, states: Mapping[str, int]) -> None:
        self.states_ |= {self._known(name): state for name, state in states.items()}

    @contextlib.contextmanager
    def rng_state(self, name: str = "model_parallel_rng") -> Iterator[None]:
        generator = Generator()
        outer = generator.get_state()
        generator.set_state(self.states_[self._known(name)])
        try:
            yield
        finally:
            self.states_[name] = generator.get_state()
            generator.set_state(outer)

    def _known(self, name: str) -> str:
        if name not in self.states_:
            raise located(ArgumentError, f"no stream is called {name!r}; there are {list(self.states_)}")
        return name


_TRACKER = RNGStatesTracker()


def get_rng_state_tracker() -> RNGStatesTracker:
    return _TRACKER
