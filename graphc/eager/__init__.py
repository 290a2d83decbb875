"""Eager mode: each op runs on NumPy until a native kernel for it is worth compiling."""

from graphc.eager.cases import computed_on_card
from graphc.eager.interpreter import EAGER
from graphc.eager.on_card import step_to_scatter
from graphc.tracing.aliases import set_scatter_on_card
from graphc.tracing.bind import set_eager
from graphc.tracing.device_arrays import DeviceArray, set_strided_copier
from graphc.tracing.eager import set_on_card
from graphc.utils.signals import Step


def _step_to_copy(target: DeviceArray, source: DeviceArray) -> Step:
    from graphc.runtime.cuda.copies import step_to_copy  # The compiler is loaded on first use.

    return step_to_copy(target, source)


set_eager(EAGER)
set_on_card(computed_on_card)
set_scatter_on_card(step_to_scatter)
set_strided_copier(_step_to_copy)
