"""Loading PTX, and sending queues of commands to a card: one by one at first, and as a CUDA graph once they recur."""

from __future__ import annotations

import functools

import numpy as np

from graphc.gpu import driver
from graphc.gpu.cards import Card
from graphc.graph.dtypes import Array
from graphc.graph.forking import new_lock
from graphc.runtime.cuda import cublas
from graphc.runtime.cuda.commands import CUBLAS_STATUS, Link, sender

_RELAXED = 2  # The mode of a capture that forbids no thread anything.
_MOST_GRAPHS, _MOST_SEEN = 32, 256
_GRAPHS_ON_CREDIT = 4  # That sizes which recur get for addresses which have not yet.


class Kernels:
    """A loaded module. `table` is the address of its kernels' handles."""

    def __init__(self, card: Card, ptx: str, names: list[str]) -> None:
        self._handles = np.zeros(len(names), np.int64)
        self.table = self._handles.ctypes.data
        if names:
            module = card.call("cuModuleLoadData", ptx.encode() + b"\0")
            card.release_with(self, "cuModuleUnload", module)
            self._handles[:] = [int(card.call("cuModuleGetFunction", module, name.encode())) for name in names]


class _Outlet:
    """A stream, with the links that lead to it."""

    def __init__(self, card: Card, stream: int) -> None:
        self.card, self.stream, self._links = card, stream, np.zeros(len(Link), np.int64)
        self._links[: Link.PRODUCT] = stream, *map(driver.address_of, ("cuLaunchKernel", "cuMemcpyDtoDAsync"))
        self.links, self.lock = self._links.ctypes.data, new_lock()

    def link_cublas(self) -> None:
        with self.lock:
            if not self._links[Link.CUBLAS]:
                self._links[Link.PRODUCT :] = cublas.links(self.card, self.stream)


@functools.cache
def direct_outlet(card: Card) -> _Outlet:
    return _Outlet(card, card.stream)


@functools.cache
def _capturing_outlet(card: Card) -> _Outlet:
    """A stream of its own, so that no other thread's work ends up in the graph."""
    return _Outlet(card, card.new_stream())


def _failure(status: int) -> Exception:
    return cublas.failure(status - CUBLAS_STATUS) if status > CUBLAS_STATUS else driver.failure("a launch", status)


class _Graph:
    def __init__(self, card: Card, queue: int, kernels: Kernels, has_products: bool) -> None:
        outlet, send = _capturing_outlet(card), sender()
        if has_products:
            outlet.link_cublas()
        with outlet.lock:
            if card.call("cuStreamIsCapturing", outlet.stream):  # An interrupt came between the next two calls.
                card.call("cuGraphDestroy", card.call("cuStreamEndCapture", outlet.stream))
            card.call("cuStreamBeginCapture", outlet.stream, _RELAXED)
            status = send(queue, kernels.table, outlet.links)
            graph = card.call("cuStreamEndCapture", outlet.stream)
        try:
            if status:
                raise _failure(status)
            self.handle = int(card.call("cuGraphInstantiate", graph, 0))
        finally:
            card.call("cuGraphDestroy", graph)
        card.release_with(self, "cuGraphExecDestroy", self.handle)


class Queue:
    """One workspace's. Whatever it sends goes whole or not at all, even under Ctrl-C."""

    def __init__(self, card: Card, kernels: Kernels, capacity: int, *, has_products: bool, captures: bool) -> None:
        self.words: Array = np.zeros(1 + capacity, np.int64)
        self.address = self.words.ctypes.data
        self._card, self._kernels, self._has_products, self._captures = card, kernels, has_products, captures
        self._outlet, self._send, self._launch = direct_outlet(card), sender(), driver.built_in("cuGraphLaunch", 2)
        self._graphs: dict[bytes, _Graph] = {}  # The one that was used last is last.
        self._seen: set[int] = set()
        self._credits: dict[object, int] = {}
        if has_products:
            self._outlet.link_cublas()

    def send(self, sizes: object = None) -> None:
        """Equal `sizes` say that the commands are likely to be the same, apart from a few sets of addresses."""
        count = self.words.item(0)
        if not count:
            return
        graph = self._graph_for(self.words[: count + 1].tobytes(), sizes) if self._captures else None
        self._card.enter()
        if graph is not None:
            status = self._launch(graph.handle, self._card.stream)
        else:
            with self._outlet.lock:
                status = self._send(self.address, self._kernels.table, self._outlet.links)
        self.words[0] = 0
        if status:
            raise _failure(status)

    def _graph_for(self, commands: bytes, sizes: object) -> _Graph | None:
        graph = self._graphs.pop(commands, None)
        if graph is None:
            if not self._is_due(hash(commands), sizes):
                return None
            graph = _Graph(self._card, self.address, self._kernels, self._has_products)
            if len(self._graphs) >= _MOST_GRAPHS:  # There are more than fit, so all must show again that they recur.
                del self._graphs[next(iter(self._graphs))]
                self._seen.clear()
        self._graphs[commands] = graph
        return graph

    def _is_due(self, digest: int, sizes: object) -> bool:
        if digest in self._seen:
            return True
        if len(self._seen) >= _MOST_SEEN:
            self._seen.clear()
        self._seen.add(digest)
        if sizes is None or (sizes not in self._credits and len(self._credits) >= _MOST_SEEN):
            return False
        credit = self._credits.get(sizes)
        self._credits[sizes] = _GRAPHS_ON_CREDIT if credit is None else max(credit - 1, 0)
        return bool(credit)
