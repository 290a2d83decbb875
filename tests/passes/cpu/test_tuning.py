import dataclasses

import pytest
from plan_checks import text_after
from targets import AARCH64, AVX2, X86

from graphc.passes.cpu.target import cpu_target
from graphc.passes.cpu.tuning import Caches, tuning_for

# Each row of the intermediate takes 400 KiB.
WIDE_ROWS = """
    %x: f32[16,102400] = data()
    %0: f32[16,102400] = exp(%x)
    %1: f32[16] = reduce(%0, mode="add", axes=[1])
    %2: f32[16,1] = reshape(%1)
    %3: f32[16,102400] = div(%0, %2)
    return %3
"""


@pytest.mark.parametrize(("l2", "kernels"), [(512 << 10, 2), (2 << 20, 1)])
def test_fusion_follows_the_size_of_the_cache(l2, kernels):
    target = cpu_target(X86, "x86-64-v3", "+avx2,+fma", Caches(l2=l2))
    assert text_after("group_nests", WIDE_ROWS, target).count("kernel k") == kernels


def test_a_cache_counts_as_the_power_of_two_that_it_holds():
    odd, even = tuning_for(Caches(48 << 10, 1280 << 10)), tuning_for(Caches(32 << 10, 1 << 20))
    assert vars(odd) | {"caches": even.caches} == vars(even)


def test_tuning_is_frozen():
    with pytest.raises(dataclasses.FrozenInstanceError):
        AVX2.tuning.depth_block = 1


def test_an_unknown_architecture_is_not_taken_for_another():
    other = cpu_target("riscv64-unknown-linux-gnu", "generic", "", Caches())
    assert (other.spin_hint, other.has_fma, other.has_nan_extrema) == (None, False, False)
    assert AARCH64.spin_hint and AARCH64.has_fma and AARCH64.has_nan_extrema
