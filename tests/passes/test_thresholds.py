"""No threshold is a cliff: a Program that lies near one costs about the same on either side of it."""

import dataclasses
import functools

import pytest
from harness import listed

import graphc
from graphc import nn, static
from graphc.graph.sizes import total
from graphc.nn import functional as F
from graphc.passes.cpu.target import cpu_target
from graphc.passes.cpu.tuning import Caches, CpuTuning
from graphc.passes.fusion.memory import plan_memory
from graphc.passes.pipeline import Context, run_passes
from graphc.passes.plan.indexing import estimate
from graphc.passes.program.extract import Inputs, extract
from graphc.runtime.cpu.backend import CpuBackend
from graphc.runtime.host.driver import Driver
from graphc.runtime.loops.llvm import emit_module

TARGET = cpu_target("x86_64-unknown-linux-gnu", "x86-64-v3", "+avx2,+fma", Caches())


def feed(*shape, dtype="float32"):
    return static.data(graphc.utils.unique_name.generate("x"), shape, dtype)


def with_gradient(function, *inputs):
    for x in inputs:
        x.stop_gradient = False
    return static.gradients(function(*inputs).square().sum(), inputs)


def attention(queries, keys):
    return F.softmax((q := feed(4, queries, 32)) @ (k := feed(4, keys, 32)).mT) @ k + q


def chain(x, steps, function):
    for _ in range(steps):
        x = function(x)
    return x


def recurrence(steps, batch):
    return with_gradient(lambda x, w: chain(x, steps, lambda h: (h @ w).tanh()), feed(batch, 96), feed(96, 96))


def cached_row(rows):
    cache = static.create_global_var([rows, 128], 0, "float32", persistable=True)
    graphc.assign(graphc.scatter(cache, feed(1, dtype="int64"), feed(1, 128)), cache)
    return cache[feed(3, dtype="int64")]


def waiting(x):
    return [x.exp().sum(1), x * chain(feed(64), 14, graphc.cumsum)]


def guarded(rows):
    x = feed(rows, 1024)
    return static.nn.cond(x[0, 0] > 0, lambda: (x.T @ x.tanh()).sum(0), lambda: x[0])


PROBES = {
    "few queries": lambda: attention(15, 512),
    "attention": lambda: attention(300, 300),
    "narrow scores": lambda: attention(961, 32),
    "prime queries": lambda: attention(967, 160),
    "round queries": lambda: attention(960, 160),
    "bands": lambda: attention(960, 32),
    "long slab": lambda: F.softmax(feed(32, 60000).tanh()),
    "paged operand": lambda: feed(64, 48) @ feed(48, 1024),
    "few reuses": lambda: feed(8, 64, 64) * feed(64, 64).T,
    "held": lambda: sum(x[k : k + 200] * feed(48) for x in [feed(206, 48)] for k in range(6)),
    "columns": lambda: feed(64, 3000, 64).sum(1),
    "cached columns": lambda: feed(64, 200, 256).sum(1),
    "many homes": lambda: sum(feed(64, k).sort()[:, :8].sum(0) for k in range(30, 34)) + feed(8, 8).exp().sum(1),
    "pulled": lambda: waiting(feed(64, 64)),
    "readers": lambda: [(x := feed(64)).exp(), x.sin()],
    "slots": lambda: [sum(feed(8 << k % 9).cumsum(0)[:8] for k in range(40)).cumsum(0), feed(8).sort().sort().sort()],
    "recurrence": lambda: recurrence(4, 128),
    "huge expression": lambda: chain(feed(64, 64), 100, lambda x: x * 0.3 + 1),
    "short sum": lambda: feed(4096, 9).sum(1) * 2,
    "stencil": lambda: nn.Conv2D(32, 32, 5, padding=2, groups=32)(feed(1, 32, 28, 28)),
    "normed stencil": lambda: F.softmax(PROBES["stencil"](), 1),
    "few channels": lambda: nn.Conv2D(8, 16, 3, padding=1)(feed(4, 8, 32, 32)),
    "winograd": lambda: nn.Conv2D(32, 32, 3, padding=1)(feed(2, 32, 28, 28)),
    "wide winograd": lambda: nn.Conv2D(128, 128, 3, padding=1)(feed(1, 128, 7, 7)),
    "winograd gradient": lambda: with_gradient(F.conv2d, feed(8, 128, 18, 18), feed(64, 128, 3, 3)),
    "few rows": lambda: F.softmax(feed(16, 4096)),
    "free rows": lambda: F.softmax(feed(-1, 40000)),
    "many softmaxes": lambda: chain(feed(64, 64), 10, F.softmax),
    "many operands": lambda: sum(feed(64, 64) for _ in range(100)),
    "wide layers": lambda: chain(feed(480, 512), 2, lambda x: F.softmax(nn.Linear(512, 512)(x))),
    "small layer": lambda: nn.Linear(96, 96)(feed(48, 96)) + nn.Linear(96, 96)(feed(48, 96)),
    "cache": lambda: cached_row(128),
    "huge branch": lambda: guarded(40000),
    "few results": lambda: feed(120, 4096) @ feed(4096, 120),
    "shallow layer": lambda: F.relu(feed(400, 200) @ feed(200, 96) * feed(96) + feed(400, 96)),
    "bytes": lambda: feed(96, 48, dtype="uint8").astype("int32") @ feed(48, 96, dtype="int8").astype("int32"),
    "long epilogue": lambda: feed(600, 48) @ feed(48, 600) + sum(feed(600, 600) for _ in range(5)),
    "elementwise": lambda: feed(300, 1000) * 2,
    "transposition": lambda: ((feed(64, 32).T * 2 + 1) * 3 - 1) * 5,
    "groups": lambda: F.group_norm(feed(2, 16, 16, 64), 2, data_format="NHWC"),
    "wide scatter": lambda: graphc.index_add(feed(100, 512), feed(300, dtype="int64"), 0, feed(300, 512)),
    "one image": lambda: feed(-1, 256, 250).exp().sum(1),
    "wide columns": lambda: feed(120, 512).sum(0),
    "short sort": lambda: feed(100, 384).sort(),
    "long sort": lambda: feed(100, 2048).sort(),
    "selection": lambda: feed(100, 64).topk(5),
    "long selection": lambda: feed(100, 5000).topk(5),
    "running sums": lambda: feed(100, 2000).cumsum(0),
    "spectra": lambda: graphc.fft.rfft(feed(100, 2048)),
    "small systems": lambda: graphc.linalg.inv(feed(100, 6, 6)),
    "lane systems": lambda: graphc.linalg.inv(feed(100, 16, 16)),
    "systems": lambda: graphc.linalg.inv(feed(100, 17, 17)),
    "large systems": lambda: graphc.linalg.inv(feed(4, 96, 96)),
    "free sizes": lambda: chain(feed(-1), 12, lambda x: x[1:].cumsum(0)),
    "large result": lambda: feed(1 << 15) * 2,
    "loop": lambda: static.nn.while_loop(lambda x: x.sum() < 9, lambda x: [x + 1], [feed(9)]),
}
# For each threshold, a Program near it, and a factor that moves the threshold past that Program.
NEAR = {
    "few_queries": ("few queries", 0.5),
    "few_keys": ("attention", 2),
    "narrow_scores": ("narrow scores", 0.5),
    "shallow_depth": ("recurrence", 0.5),
    "fewest_merged": ("recurrence", 2),
    "cheap_cost": ("lane systems", 0.5),
    "largest_expression": ("many operands", 0.5),
    "deepest_expression": ("slots", 0.5),
    "longest_unrolled": ("short sum", 0.5),
    "largest_stencil": ("stencil", 0.5),
    "fewest_channels": ("few channels", 2),
    "smallest_bordered": ("stencil", 0.5),
    "largest_slab": ("long slab", 0.5),
    "most_nodes": ("huge expression", 0.5),
    "most_stores": ("huge expression", 0.5),
    "most_nests": ("many softmaxes", 0.5),
    "most_buffers": ("many operands", 0.5),
    "most_candidates": ("winograd gradient", 0.25),
    "most_pulled": ("pulled", 0.5),
    "smallest_stream": ("readers", 2),
    "most_reloaded": ("normed stencil", 4),
    "fewest_rows": ("few rows", 2),
    "fewest_matrix_rows": ("bands", 2),
    "largest_unshared_work": ("free rows", 0.5),
    "alignment": ("many homes", 2),
    "slot_skew": ("free sizes", 2),
    "skewed_from": ("small layer", 2),
    "smallest_recipe": ("small layer", 0.5),
    "smallest_journaled": ("cache", 2),
    "recent_slots": ("slots", 1 / 32),
    "sizes_per_slot": ("free sizes", 0.5),
    "huge_bytes": ("huge branch", 0.5),
    "large_fetch": ("large result", 2),
    "items_per_function": ("free sizes", 0.5),
    "work_of_a_step": ("cached columns", 0.5),
    "work_without_gil": ("cached columns", 0.5),
    "work_between_clocks": ("loop", 0.5),
    "few_results": ("few results", 0.5),
    "shortest_split": ("wide winograd", 0.5),
    "depth_block": ("few results", 0.5),
    "resident_pages": ("paged operand", 0.5),
    "most_rows": ("bands", 0.5),
    "group_bytes": ("paged operand", 0.5),
    "bytes_beside_matmul": ("long epilogue", 0.5),
    "most_streams": ("long epilogue", 0.5),
    "deepest_inlined": ("shallow layer", 0.5),
    "fewest_inlined": ("shallow layer", 2),
    "longest_inlined": ("shallow layer", 0.25),
    "byte_depth": ("bytes", 1 / 16),
    "most_split": ("bytes", 2),
    "weight_check": ("bytes", 2),
    "fewest_byte_rows": ("bytes", 32),
    "fewest_winograd_channels": ("winograd", 2),
    "winograd_share": ("winograd", 0.5),
    "winograd_block": ("winograd", 2),
    "winograd_channels": ("winograd gradient", 2),
    "winograd_depth": ("winograd", 0.5),
    "task_work": ("elementwise", 2),
    "work_for_threads": ("elementwise", 2),
    "most_tasks": ("free rows", 2),
    "chunk_points": ("many softmaxes", 0.5),
    "prefetched_bytes": ("wide layers", 0.5),
    "longest_joined": ("groups", 0.5),
    "shortest_piece": ("one image", 4),
    "scatter_tasks": ("wide scatter", 0.25),
    "narrowest_strip": ("wide scatter", 4),
    "largest_transposed": ("transposition", 0.5),
    "fewest_transposed": ("transposition", 2),
    "fewest_reuses": ("few reuses", 2),
    "fewest_held": ("held", 2),
    "most_held": ("held", 1 / 8),
    "narrow_row": ("columns", 0.5),
    "widest_held": ("wide columns", 0.5),
    "cached_points": ("cached columns", 0.5),
    "column_registers": ("columns", 0.5),
    "sum_block_steps": ("long slab", 0.5),
    "ranked_row": ("short sort", 0.5),
    "wide_digit_row": ("long sort", 0.5),
    "attended_keys": ("attention", 2),
    "attended_bytes": ("attention", 2),
    "spare_candidates": ("long selection", 2),
    "sorted_whole": ("selection", 0.5),
    "sorted_per_task": ("short sort", 0.5),
    "cumulated_columns": ("running sums", 0.5),
    "cumulated_per_task": ("pulled", 0.5),
    "fourier_points": ("spectra", 0.5),
    "largest_lane_system": ("lane systems", 0.5),
    "unrolled_system_work": ("small systems", 0.5),
    "lapack_task_work": ("systems", 0.5),
    "threaded_order": ("large systems", 0.5),
}
# Beyond these, 36 products stand for 144.
SAVES_WORK = {"fewest_winograd_channels", "winograd_share"}


@functools.cache
def source_of(probe):
    graphc.enable_static()
    with static.program_guard(program := static.Program(), static.Program()):
        results = listed(PROBES[probe]())
    return extract(program, [y.value for y in results], program.updates)


@functools.cache
def compiled(probe, **thresholds):
    """The LLVM text, the planned bytes with the operands', and the counted work."""
    source, launches = source_of(probe), {}
    backend = CpuBackend(dataclasses.replace(TARGET, tuning=dataclasses.replace(TARGET.tuning, **thresholds)))
    plan = run_passes(source.program, backend.passes, context := Context(backend.target))
    memory, emit = plan_memory(plan), backend.emit_kernel
    backend.emit_kernel = lambda step, arguments: launches.setdefault(step, emit(step, arguments))
    generated = Driver(plan, memory, backend).generate(Inputs.of(source.program).feeds, context.guards, False)
    of_function = {generated.functions[step]: launch for step, launch in launches.items()}
    given = {b.root for step in plan.steps for b in (*step.reads, *step.writes) if b.root.source is not None}
    planned = total([*(b.bytes for b in given), *(slot for region in memory for slot in region.slots)])
    scratch = max(estimate(launch.scratch_bytes) for launch in launches.values())
    prepared = {step for body in plan.preparations for step in body}
    work = total(of_function[function].work for step, function in generated.functions.items() if step not in prepared)
    return emit_module(generated.module, []), estimate(planned) + scratch, estimate(work)


def test_every_threshold_is_listed():
    numbers = [field.name for field in dataclasses.fields(CpuTuning) if field.type in ("int", "float")]
    assert sorted(NEAR) == sorted(numbers)


@pytest.mark.parametrize("name", NEAR)
@pytest.mark.thorough
def test_bytes_and_work_jump_by_less_than_two(name):
    (probe, factor), usual = NEAR[name], getattr(TARGET.tuning, name)
    before, after = compiled(probe), compiled(probe, **{name: type(usual)(usual * factor)})
    is_crossed = before != after
    assert is_crossed
    memory, work = (max(pair) / min(pair) for pair in zip(before[1:], after[1:], strict=True))
    assert memory < 2 and work < (4 if name in SAVES_WORK else 2)


def test_many_queries_of_few_keys_store_no_scores_at_a_prime_length():
    assert compiled("prime queries")[1] < 2 * compiled("round queries")[1]
