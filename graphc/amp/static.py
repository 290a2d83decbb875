"""Mixed precision for a Program that has been built in float32."""

from __future__ import annotations

from collections.abc import Collection
from contextlib import AbstractContextManager
from typing import Any

from graphc.amp.lists import Names, casts_for
from graphc.amp.scaling import GradScaler, Unscaling
from graphc.framework.backward import frame_of
from graphc.framework.program import Program
from graphc.graph import edit
from graphc.graph.dtypes import DType, DTypeLike
from graphc.graph.errors import ArgumentError, UnsupportedError, located
from graphc.graph.nodes import Op
from graphc.optimizer.recording import Pairs, is_eager
from graphc.tracing import core
from graphc.tracing.bind import bind, read
from graphc.tracing.casts import Casts
from graphc.tracing.mode import using
from graphc.tracing.recorder import Frame
from graphc.tracing.scopes import inside
from graphc.tracing.tensor import Tensor

__all__ = ["AutoMixedPrecisionLists", "CustomOpLists", "decorate", "fp16_guard"]

_FUNCTION_NAMES = {"conv": "conv2d", "conv_transpose": "conv2d_transpose", "sub": "subtract", "mul": "multiply"}
_GUARD = "fp16_guard"


class AutoMixedPrecisionLists:
    """Changes to the lists of ops. No op that reads or gives one of `custom_black_varnames` computes in `dtype`."""

    def __init__(
        self,
        custom_white_list: Names = None,
        custom_black_list: Names = None,
        custom_black_varnames: Names = None,
        dtype: DTypeLike = "float16",
    ) -> None:
        self.custom_white_list, self.custom_black_list = custom_white_list, custom_black_list
        self.black_varnames, self.amp_dtype = set(custom_black_varnames or ()), dtype


CustomOpLists = AutoMixedPrecisionLists


def fp16_guard() -> AbstractContextManager[None]:
    """Mark the ops that the `with` block adds, for a `decorate` at level "O2" that is told to keep to those."""
    return inside(_GUARD)


def _halve(frame: Frame, chosen: Collection[Op], dtype: DType) -> None:
    """Compute these ops in `dtype`. Their results stay the float32 Values that the Program's tensors stand for."""
    for op in edit.take_ops(frame.block):
        if op not in chosen:
            edit.put_back(frame.block, op)
            continue
        (result,) = op.results
        with using(interpreter=frame, location=op.location, group=op.group, grad_enabled=not result.stop_gradient):
            (narrow,) = bind(op.kind, *(core.cast(Tensor(value), dtype) for value in op.inputs), **op.attrs)
            edit.take_place(result, read(core.cast(narrow, DType.float32)))
    frame.program.reindex()


class OptimizerWithMixedPrecision(Unscaling):
    """What `decorate` returns."""

    _casts: Casts | None
    _black_varnames: set[str]
    _keeps_to_guard: bool

    def backward(self, loss: Tensor, *args: Any, **kwargs: Any) -> Pairs:
        """Cast the Program's ops, and append the gradients of the scaled loss."""
        if is_eager(loss):
            raise located(UnsupportedError, "this optimizer is for Programs", "hint: use amp.auto_cast and GradScaler")
        frame = frame_of(loss)
        self._cast(frame)
        with using(interpreter=frame):
            vars(self)["_scaled_loss"] = self._scaler.scale(loss)
        return self._optimizer.backward(self._scaled_loss, *args, **kwargs)  # type: ignore[no-any-return]

    def _cast(self, frame: Frame) -> None:
        if (casts := self._casts) is not None:
            _halve(frame, {op for op in frame.block.ops if self._is_white(op, casts)}, casts.dtype)

    def _is_white(self, op: Op, casts: Casts) -> bool:
        return (
            _FUNCTION_NAMES.get(op.kind.name, op.kind.name) in casts.white
            and len(op.results) == 1
            and (not self._keeps_to_guard or _GUARD in op.location.scope.split("/"))
            and all(
                x.type.dtype is DType.float32 and x.name not in self._black_varnames for x in (*op.inputs, *op.results)
            )
        )

    def get_loss_scaling(self) -> Tensor:
        """The variable that holds the scale."""
        return self._scaler._scale

    def get_scaled_loss(self) -> Tensor:
        """The loss of the last `minimize`, times the scale."""
        return self._scaled_loss  # type: ignore[no-any-return]

    def amp_init(
        self,
        place: object,
        scope: object = None,
        test_program: Program | None = None,
        use_fp16_test: bool = False,
        rewrite_master_weight: bool = False,
    ) -> None:
        """With `use_fp16_test`, cast the ops of `test_program`. The parameters stay float32, and need nothing."""
        if use_fp16_test and test_program is not None:
            self._cast(Frame(test_program, test_program.block))


def decorate(
    optimizer: Any,
    amp_lists: AutoMixedPrecisionLists | None = None,
    init_loss_scaling: float | None = None,
    incr_every_n_steps: int | None = None,
    decr_every_n_nan_or_inf: int | None = None,
    incr_ratio: float = 2.0,
    decr_ratio: float | None = None,
    use_dynamic_loss_scaling: bool | None = None,
    use_pure_fp16: bool = False,
    use_fp16_guard: bool | None = None,
    use_bf16: bool = False,
    use_promote: bool = False,
    *,
    level: str | None = None,
    dtype: DTypeLike | None = None,
    master_weight: bool | None = None,
    master_grad: bool = False,
    use_amp_guard: bool = False,
) -> OptimizerWithMixedPrecision:
    """Make `minimize` compute the Program's products and convolutions in half precision, and scale the loss.

    Parameters, gradients and all other ops stay float32 at every level. The scaling is that of `amp.GradScaler`, and
    so are its defaults if `level` or `dtype` is given. Otherwise they are 2**15, 1000, 2, 2.0 and 0.8.
    """
    is_newer = level is not None or dtype is not None  # Paddle has two functions of this name.
    level, dtype = level or ("O2" if use_pure_fp16 else "O1"), dtype or ("bfloat16" if use_bf16 else "float16")
    lists = amp_lists or AutoMixedPrecisionLists()
    if not isinstance(lists, AutoMixedPrecisionLists):
        raise located(ArgumentError, f"amp_lists must be CustomOpLists, not {type(lists).__name__}")
    casts = casts_for(level, dtype, lists.custom_white_list, lists.custom_black_list, use_promote)
    given = init_loss_scaling, decr_ratio, incr_every_n_steps, decr_every_n_nan_or_inf, use_dynamic_loss_scaling
    usual = (2**16, 0.5, 2000, 1, dtype == "float16") if is_newer else (2**15, 0.8, 1000, 2, True)
    scale, *rest = (default if setting is None else setting for setting, default in zip(given, usual, strict=True))
    is_guarded = use_amp_guard if is_newer else use_fp16_guard is not False
    return OptimizerWithMixedPrecision(
        optimizer,
        _scaler=GradScaler(casts is not None, scale, incr_ratio, *rest),  # type: ignore[arg-type]
        _casts=casts,
        _black_varnames=lists.black_varnames,
        _keeps_to_guard=level.upper() == "O2" and is_guarded,
    )
