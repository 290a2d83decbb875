"""The choices for one compilation: the back end, its passes, and the test modes."""

from __future__ import annotations

import os
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from graphc.graph.forking import remembered
from graphc.passes.selection import Added, Disabled, PassSelection, selected
from graphc.runtime.cpu.backend import host_backend
from graphc.runtime.host.backend import Backend
from graphc.utils.switches import is_on

if TYPE_CHECKING:
    from graphc.gpu.cards import Card
    from graphc.passes.pipeline import Pass


@dataclass(frozen=True, eq=False)
class Options:
    """All that a compilation depends on, beside its Source."""

    backend: Backend = field(default_factory=host_backend)
    selection: PassSelection = ()
    timed: bool = False
    fence: str = ""  # "before" or "after": a test mode, with an inaccessible page at that end of every buffer.
    verifies: bool = False
    # For one of eager mode's many kernels, which share memory and microkernels and leave their drivers unoptimised.
    is_piece: bool = False
    downloads: bool = False  # Whether a run on a GPU gives its fetches as NumPy arrays. The code is the same.

    @remembered
    def passes(self) -> tuple[Pass, ...]:
        return selected(self.selection, self.backend.passes)

    @property
    def has_custom_passes(self) -> bool:
        return any(isinstance(change, Added) for change in self.selection)

    @staticmethod
    def from_environment(selection: PassSelection = (), card: Card | None = None) -> Options:
        fence = os.environ.get("GRAPHC_FENCE", "")
        if fence not in ("", "before", "after"):
            raise ValueError(f"GRAPHC_FENCE must be 'before' or 'after', not {fence!r}")
        unwanted = Disabled(tuple(os.environ.get("GRAPHC_DISABLE_PASSES", "").replace(",", " ").split()))
        options = Options(backend_for(card), (*selection, unwanted), fence=fence)
        if unwanted.names:
            selected(options.selection, options.backend.passes)  # A wrong name raises here, before it is kept.
        return replace(options, verifies=is_on("GRAPHC_VERIFY") or options.has_custom_passes)


def backend_for(card: Card | None) -> Backend:
    if card is None:
        return host_backend()
    from graphc.runtime.cuda.backend import gpu_backend

    return gpu_backend(card)


def standalone_options(processor: str | None, selection: PassSelection = ()) -> Options:
    """For code that runs outside Python, on this kind of processor."""
    from graphc.runtime.cpu.standalone import standalone_backend

    return Options(standalone_backend(processor), selection)
