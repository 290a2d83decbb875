"""The base of `Tensor`. In the stub beside this file, it declares the members that other modules attach."""

from typing import NoReturn

_LACKING = (
    "broadcast_shape broadcast_shapes cdouble cfloat coalesce cols create_parameter create_tensor crows get_map_tensor "
    "get_selected_rows grad_ indices is_coalesced nnz num_shard placements process_mesh "
    "reconstruct_from_ rows set_string_list set_tensor set_vocab top_p_sampling values"
)


class _Lacking(str):
    """A `__getattr__` could say the same, but would slow down the reading of every attribute."""

    def __get__(self, tensor: object, owner: type) -> NoReturn:
        cause = f"paddle.Tensor.{self} is Paddle's, and graphc lacks it"
        raise AttributeError(f"{owner.__name__!r} object has no attribute '{self}': {cause}")


AttachedMembers = type("AttachedMembers", (), {name: _Lacking(name) for name in _LACKING.split()})
