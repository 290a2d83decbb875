"""The ops of the older format under their newer names, with their operands in order."""

from __future__ import annotations

import re
from typing import Any

from graphc.paddle_models.nodes import Name, Node
from graphc.paddle_models.wire import DTYPES

Slots = dict[str, list[Name]]

_SHAPE = "ShapeTensor|ShapeTensorList*|shape"
_BOUNDS = "StartsTensor|StartsTensorList*|starts EndsTensor|EndsTensorList*|ends"
_REDUCED = "X AxisTensor|AxisTensorList*|dim keep_dim=keepdim out_dtype=dtype"
_RESIZED = "X OutSize SizeTensor* Scale data_layout=data_format"
_POOLED = "X ksize=kernel_size > Out Mask"

# Each line has the older names, then the newer if that differs, and after the colon:
#   `A|B*|c`  an operand: the first there is of these inputs and attributes. One with a star is a list.
#   `a=b`     an attribute's newer name. With no name after it, the attribute has no effect on this op.
#   `> A B*`  the outputs, if they are not `Out`.
# An op without a line keeps its name, and takes `X` and perhaps `Y`, or `x` and perhaps `y`.
_TABLE = f"""
addmm: Input X Y Alpha=alpha Beta=beta
affine_channel: X Scale Bias
affine_grid: Theta OutputShape|output_shape > Output
allclose: Input Other Rtol|rtol Atol|atol
arg_max -> argmax: X axis
arg_min -> argmin: X axis
argsort: X > Out Indices
assign_value: bool_values=values fp32_values=values fp64_values=values int32_values=values int64_values=values
atan2: X1 X2
batch_norm sync_batch_norm -> batch_norm: X Mean Variance Scale Bias data_layout=data_format > Y
bicubic_interp bicubic_interp_v2 -> bicubic_interp: {_RESIZED}
bilinear_interp bilinear_interp_v2 -> bilinear_interp: {_RESIZED}
bilinear_tensor_product -> bilinear: X Y Weight Bias
bincount: X Weights minlength
box_coder: PriorBox PriorBoxVar TargetBox > OutputBox
brelu -> hardtanh: X
broadcast_tensors: X* > Out*
cast: X out_dtype=dtype
clip: X Min|min Max|max
concat: X* AxisTensor|axis
conv2d depthwise_conv2d -> conv2d: Input Filter > Output
conv2d_transpose depthwise_conv2d_transpose -> conv2d_transpose: Input Filter output_size > Output
conv3d: Input Filter > Output
conv3d_transpose: Input Filter output_size > Output
crop crop_tensor -> crop: X Shape|ShapeTensor*|shape Offsets|OffsetsTensor*|offsets
cross: X Y dim=axis
cummax: x > out indices
cummin: x > out indices
deformable_conv deformable_conv_v1 -> deformable_conv: Input Offset Filter Mask > Output
dequantize_linear: X Scale ZeroPoint InAccum InState > Y
determinant -> det: Input
diag_embed: Input
diag_v2 -> diag: X
diagonal: Input
distribute_fpn_proposals: FpnRois RoisNum > MultiFpnRois* MultiLevelRoIsNum* RestoreIndex
dropout: X Seed dropout_prob dropout_implementation=mode
einsum: Operands*
elementwise_add -> add: X Y
elementwise_div -> divide: X Y
elementwise_floordiv -> floor_divide: X Y
elementwise_fmax -> fmax: X Y
elementwise_fmin -> fmin: X Y
elementwise_heaviside -> heaviside: X Y
elementwise_max -> maximum: X Y
elementwise_min -> minimum: X Y
elementwise_mod -> remainder: X Y
elementwise_mul -> multiply: X Y
elementwise_sub -> subtract: X Y
empty: {_SHAPE}
expand -> tile: X ExpandTimes|expand_times_tensor*|expand_times
expand_as_v2 -> expand_as: X Y
expand_v2 -> expand: X Shape|expand_shapes_tensor*|shape
eye: num_rows num_columns
fake_channel_wise_dequantize_max_abs: X Scales*
fake_dequantize_max_abs: X Scale
fake_quantize_dequantize_moving_average_abs_max fake_quantize_moving_average_abs_max: X InScale InAccum InState
fake_quantize_range_abs_max: X InScale Iter window_size=
fc: Input W Bias
fill_any_like -> full_like: X value
fill_constant -> full_with_tensor: ValueTensor|str_value|value {_SHAPE}
fill_constant_batch_size_like -> full_batch_size_like: Input str_value|value
fill_zeros_like -> zeros_like: X
flatten flatten2 -> flatten_to_matrix: X
flatten_contiguous_range -> flatten: X
fold: X > Y
frobenius_norm: X dim out_dtype=
gather: X Index Axis|axis overwrite=
gather_nd: X Index
gather_tree: Ids Parents
gaussian_random -> gaussian: {_SHAPE}
generate_proposals_v2 -> generate_proposals: Scores BboxDeltas ImShape Anchors Variances pre_nms_topN=pre_nms_top_n \
    post_nms_topN=post_nms_top_n > RpnRois RpnRoiProbs RpnRoisNum
graph_send_recv -> send_u_recv: X Src_index Dst_index Out_size|out_size
grid_sampler -> grid_sample: X Grid > Output
group_norm: X Scale Bias data_layout=data_format > Y
hard_shrink -> hardshrink: X
hard_sigmoid -> hardsigmoid: X
hard_swish -> hardswish: X
increment: X step=value
index_add: X Index AddValue
index_put: x indices* value > out
index_sample: X Index
index_select: X Index dim=axis
instance_norm: X Scale Bias momentum= > Y
inverse: Input > Output
isclose: Input Other Rtol|rtol Atol|atol
isfinite_v2 -> isfinite: X
isinf_v2 -> isinf: X
isnan_v2 -> isnan: X
isfinite -> all_finite: X
isinf -> any_inf: X
isnan -> any_nan: X
kthvalue: X > Out Indices
layer_norm: X Scale Bias > Y
leaky_relu: X alpha=negative_slope
lerp: X Y Weight
linear_interp linear_interp_v2 -> linear_interp: {_RESIZED}
linspace: Start Stop Num
lod_array_length -> array_length: X
lookup_table: Ids W
lookup_table_v2 -> embedding: Ids W
masked_select: X Mask > Y
matmul: X Y transpose_X=transpose_x transpose_Y=transpose_y
matmul_v2 -> matmul: X Y trans_x=transpose_x trans_y=transpose_y
matrix_nms: BBoxes Scores > Out Index RoisNum
max_pool2d_with_index: {_POOLED}
max_pool3d_with_index: {_POOLED}
mean -> mean_all: X
meshgrid: X* > Out*
mode: X > Out Indices
moving_average_abs_max_scale: X InAccum InState
mul -> matmul_with_flatten: X Y
multi_dot: X*
multiclass_nms multiclass_nms2 multiclass_nms3 -> multiclass_nms3: BBoxes Scores RoisNum > Out Index NmsRoisNum
multiplex: X* Ids
mv: X Vec
nearest_interp nearest_interp_v2 -> nearest_interp: {_RESIZED}
nms: Boxes iou_threshold=threshold > KeepBoxesIdxs
norm: X > Out Norm
one_hot -> one_hot_of_column: X depth_tensor|depth dtype=
one_hot_v2 -> one_hot: X depth_tensor|depth dtype=
pad2d pad3d -> pad3d: X Paddings|paddings value=pad_value
pool2d: X ksize
pool3d: X ksize
pow: X FactorTensor|factor
prelu: X Alpha
print: In
prior_box: Input Image > Boxes Variances
psroi_pool: X ROIs RoisNum
put_along_axis: Input Index Value Axis=axis Reduce=reduce Include_self=include_self > Result
quantize_linear: X Scale ZeroPoint InAccum InState > Y
randint: {_SHAPE}
range -> arange: Start End Step
read_from_array -> array_read: X I
reduce_all -> all: {_REDUCED}
reduce_amax -> amax: {_REDUCED}
reduce_amin -> amin: {_REDUCED}
reduce_any -> any: {_REDUCED}
reduce_max -> max: {_REDUCED}
reduce_mean -> mean: {_REDUCED}
reduce_min -> min: {_REDUCED}
reduce_prod -> prod: {_REDUCED}
reduce_sum -> sum: {_REDUCED}
repeat_interleave: X RepeatsTensor|Repeats dim=axis
reshape reshape2 -> reshape: X ShapeTensor*|Shape|shape
rnn: Input PreState* WeightList* SequenceLength > Out DropoutState State*
roi_align: X ROIs RoisNum
roi_pool: X ROIs RoisNum
roll: X ShiftsTensor|shifts
scale: X ScaleTensor|scale
scatter: X Ids Updates
scatter_nd_add: X Index Updates
searchsorted: SortedSequence Values
segment_pool: X SegmentIds
select_input: X* Mask
sequence_mask: X MaxLenTensor|maxlen > Y
set_value -> set_value_with_tensor: Input ValueTensor|values|bool_values|fp16_values|fp32_values|fp64_values|\
int32_values|int64_values {_BOUNDS} StepsTensorList*|steps dtype=
shape: Input
shuffle_channel -> channel_shuffle: X group=groups
size -> numel: Input
slice: Input {_BOUNDS}
softmax_with_cross_entropy -> cross_entropy_with_softmax: Logits Label > Softmax Loss
softshrink: X lambda=threshold
spectral_norm: Weight U V
split: X SectionsTensorList*|sections AxisTensor|axis > Out*
squeeze squeeze2 -> squeeze: X axes
stack: X* > Y
stft: X Window
strided_slice: Input {_BOUNDS} StridesTensor|StridesTensorList*|strides
sum -> add_n: X*
take_along_axis: Input Index Axis=axis > Result
tensor_array_to_tensor -> array_to_tensor: X > Out OutIndex
tile: X RepeatTimes|repeat_times_tensor*|repeat_times
top_k top_k_v2 -> topk: X K|k > Out Indices
trace: Input
transpose transpose2 -> transpose: X axis=perm
trilinear_interp trilinear_interp_v2 -> trilinear_interp: {_RESIZED}
unbind: X > Out*
unfold: X > Y
uniform_random -> uniform: {_SHAPE} min max
unique: X > Out Indices Index Counts
unique_consecutive: X > Out Index Counts
unpool: X Indices output_size unpooling_type= paddings=padding
unsqueeze unsqueeze2 -> unsqueeze: X AxesTensor|AxesTensorList*|axes
unstack: X > Y*
viterbi_decode: Input Transition Length > Scores Path
where: Condition X Y
where_index -> nonzero: Condition
write_to_array -> array_write: Out X I
yolo_box: X ImgSize > Boxes Scores
"""
_LINES = {
    old: (new or old, arguments.split(), (outputs or "Out").split())
    for olds, new, arguments, outputs in re.findall(r"^(.*?)(?: -> (\w+))?:([^>\n]*)>?(.*)$", _TABLE, re.MULTILINE)
    for old in olds.split()
}


def translated(kind: str, inputs: Slots, outputs: Slots, attrs: dict[str, Any]) -> Node:
    """An input that the table does not name is left as an attribute, which no converter takes."""
    usual = [slot for slot in ("X", "Y", "x", "y") if slot in inputs]
    op, arguments, results = _LINES.get(kind) or (kind, usual, ["out" if "out" in outputs else "Out"])
    for key in attrs.keys() & {"dtype", "out_dtype"}:
        attrs[key] = None if attrs[key] == -1 else DTYPES.get(attrs[key], attrs[key])
    if kind == "write_to_array":
        inputs = inputs | outputs
    if kind in ("set_value", "strided_slice"):
        attrs["is_legacy"] = True
    operands = []
    for argument in arguments:
        old, is_renamed, new = argument.partition("=")
        if not is_renamed:
            choices = [_taken(choice, inputs, attrs) for choice in argument.split("|")]
            operands.append(next((choice for choice in choices if choice not in (None, "", [])), choices[-1]))
        elif (value := attrs.pop(old, None)) not in (None, []) and new:
            attrs[new] = value
    return Node(op, operands, [_taken(slot, outputs, {}) for slot in results], attrs | inputs)


def _taken(key: str, slots: Slots, attrs: dict[str, Any]) -> Any:
    names = slots.pop(key.removesuffix("*"), None)
    if names is None:
        return attrs.pop(key, None)
    return names if key.endswith("*") or len(names) > 1 else names[0]
