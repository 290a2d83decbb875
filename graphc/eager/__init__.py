"""Eager mode: each op runs on NumPy until a native kernel for it is worth compiling."""

from graphc.eager.interpreter import EAGER
from graphc.tracing.bind import set_eager
from graphc.tracing.device_arrays import DeviceArray, set_strided_copier
from graphc.utils.signals import Step


def _step_to_copy(target: DeviceArray, source: DeviceArray) -> Step:
    from graphc.runtime.cuda.copies import step_to_copy  # The compiler is loaded on first use.

    return step_to_copy(target, source)


set_eager(EAGER)
set_strided_copier(_step_to_copy)
