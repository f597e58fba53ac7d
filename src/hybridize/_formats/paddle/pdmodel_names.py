"""From the operators of `.pdmodel` files to those of Paddle 3, whose names our functions have."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

from hybridize._formats.paddle.ops import OPERATORS
from hybridize._formats.paddle.ops.arithmetic import BINARY, UNARY
from hybridize._formats.paddle.program import Names, PaddleOp, each_name

# Each row is `old names : operator : parameter=sources... : output slots`. Of the sources, which
# are input slots or attributes, the first that is present counts. `*` marks a list of variables.
# Unless a row says otherwise, the operator keeps its name, `x` is X, `y` is Y, the output is Out,
# and an attribute goes to the parameter of its name.
_WINDOW = "starts=StartsTensor|StartsTensorList*|starts ends=EndsTensor|EndsTensorList*|ends"
_SHAPE = "shape=ShapeTensor|ShapeTensorList*|shape"
_AXES = "axis=AxesTensor|AxesTensorList*|axes"
_REDUCE = "axis=dim keepdim=keep_dim"
_RESIZE = "out_size=OutSize size_tensor=SizeTensor* scale_tensor=Scale data_format=data_layout"
_NORM = "scale=Scale bias=Bias"
_CONV = "x=Input filter=Filter bias=Bias"
_ROWS = f"""
conv2d depthwise_conv2d conv3d : conv2d : {_CONV} : Output
conv2d_transpose depthwise_conv2d_transpose : conv2d_transpose : {_CONV} : Output
deformable_conv deformable_conv_v1 : deformable_conv : x=Input offset=Offset filter=Filter \
    mask=Mask : Output
pool2d pool3d : pool2d : kernel_size=ksize
max_pool2d_with_index : : kernel_size=ksize
batch_norm sync_batch_norm : batch_norm : {_NORM} mean=Mean variance=Variance \
    data_format=data_layout : Y
layer_norm instance_norm : : {_NORM} : Y
group_norm : : {_NORM} data_format=data_layout : Y
affine_channel : : {_NORM}
dropout : : p=dropout_prob mode=dropout_implementation
lookup_table_v2 : embedding : x=Ids weight=W
lookup_table : : x=Ids weight=W
rnn : : x=Input pre_state=PreState* weight_list=WeightList* sequence_length=SequenceLength : \
    Out - State*
prelu : : alpha=Alpha
leaky_relu : : negative_slope=alpha
hard_sigmoid : hardsigmoid
hard_swish : hardswish
hard_shrink : hardshrink
softshrink : : threshold=lambda
brelu : hardtanh
matmul : : transpose_x=transpose_X transpose_y=transpose_Y
matmul_v2 : matmul : transpose_x=trans_x transpose_y=trans_y
addmm : : input=Input alpha=Alpha beta=Beta
einsum : : x=Operands*
scale : : scale=ScaleTensor|scale
pow : : y=FactorTensor|factor
clip : : min=Min|min max=Max|max
cast : : dtype=out_dtype
sum : add_n : inputs=X*
mean : mean_all
increment : : value=step
where : : condition=Condition
elementwise_add : add
elementwise_sub : subtract
elementwise_mul : multiply
elementwise_div : divide
elementwise_max : maximum
elementwise_min : minimum
elementwise_mod : remainder
elementwise_floordiv : floor_divide
isnan_v2 : isnan
isinf_v2 : isinf
isfinite_v2 : isfinite
reduce_sum : sum : {_REDUCE} dtype=out_dtype
reduce_mean : mean : {_REDUCE}
reduce_prod : prod : {_REDUCE}
reduce_max reduce_amax : max : {_REDUCE}
reduce_min reduce_amin : min : {_REDUCE}
reduce_all : all : {_REDUCE}
reduce_any : any : {_REDUCE}
frobenius_norm : : {_REDUCE}
arg_max : argmax
arg_min : argmin
argsort : : : Out Indices
top_k top_k_v2 : topk : k=K|k : Out Indices
fill_constant : full : {_SHAPE} value=ValueTensor|str_value|value
fill_constant_batch_size_like : full_batch_size_like : input=Input value=str_value|value
fill_any_like fill_zeros_like : full_like
assign_value : : values=values|fp32_values|fp64_values|int32_values|int64_values|bool_values
range : arange : start=Start end=End step=Step
linspace : : start=Start stop=Stop number=Num
shape : : x=Input
size : numel : x=Input
reshape2 reshape : reshape : shape=ShapeTensor*|Shape|shape
transpose2 transpose : transpose : perm=axis
squeeze2 squeeze : squeeze : {_AXES}
unsqueeze2 unsqueeze : unsqueeze : {_AXES}
flatten_contiguous_range : flatten
flatten2 flatten : flatten_to_matrix
concat : : x=X* axis=AxisTensor|axis
stack : : x=X* : Y
split : : sections=SectionsTensorList*|sections axis=AxisTensor|axis : Out*
unstack : : : Y*
unbind : unstack : : Out*
meshgrid : : inputs=X* : Out*
slice : : x=Input {_WINDOW}
strided_slice : : x=Input {_WINDOW} strides=StridesTensor|StridesTensorList*|strides
set_value : : x=Input {_WINDOW} steps=StepsTensorList*|steps \
    values=ValueTensor|values|fp32_values|fp64_values|int32_values|int64_values|bool_values
expand_v2 : expand : shape=Shape|expand_shapes_tensor*|shape
expand_as_v2 : expand_as
expand : tile : repeat_times=ExpandTimes|expand_times_tensor*|expand_times
tile : : repeat_times=RepeatTimes|repeat_times_tensor*|repeat_times
roll : : shifts=ShiftsTensor|shifts
repeat_interleave : : repeats=Repeats axis=dim
pad2d pad3d : pad3d : paddings=Paddings|paddings pad_value=value|pad_value
shuffle_channel : channel_shuffle : groups=group
gather : : index=Index axis=Axis|axis
index_select : gather : index=Index axis=dim
gather_nd index_sample : : index=Index
take_along_axis : : arr=Input indices=Index axis=Axis : Result
put_along_axis : : arr=Input indices=Index values=Value axis=Axis reduce=Reduce \
    include_self=Include_self : Result
scatter : : index=Ids updates=Updates
scatter_nd_add : : index=Index updates=Updates
masked_select : : mask=Mask : Y
where_index : nonzero : condition=Condition
one_hot_v2 : one_hot : num_classes=depth_tensor|depth
sequence_mask : : max_len=MaxLenTensor|maxlen : Y
nearest_interp_v2 linear_interp_v2 bilinear_interp_v2 bicubic_interp_v2 trilinear_interp_v2 : \
    bilinear_interp : {_RESIZE}
nearest_interp bilinear_interp bicubic_interp : interpolate_v1 : {_RESIZE}
grid_sampler : grid_sample : grid=Grid : Output
affine_grid : : input=Theta output_shape=OutputShape|output_shape : Output
unfold : : : Y
yolo_box : : img_size=ImgSize : Boxes Scores
prior_box : : input=Input image=Image : Boxes Variances
box_coder : : prior_box=PriorBox prior_box_var=PriorBoxVar target_box=TargetBox : OutputBox
multiclass_nms multiclass_nms2 multiclass_nms3 : multiclass_nms3 : bboxes=BBoxes scores=Scores \
    : Out Index NmsRoisNum
matrix_nms : : bboxes=BBoxes scores=Scores : Out Index RoisNum
nms : : x=Boxes threshold=iou_threshold : KeepBoxesIdxs
roi_align roi_pool : : boxes=ROIs boxes_num=RoisNum
write_to_array : array_write : i=I
read_from_array : array_read : array=X i=I
lod_array_length : array_length
tensor_array_to_tensor : array_to_tensor
assign share_data : assign
elementwise_pow mul bmm dot softmax log_softmax gelu elu selu celu swish mish softplus relu6 :
thresholded_relu logsumexp cumsum p_norm norm lrn eye flip tril_triu pad round :
pixel_shuffle pixel_unshuffle channel_shuffle :
{" ".join([*UNARY, *BINARY])} :
"""
# Where an old operator follows another rule than today's.
_OLD_RULES = {
    "round": {"half_to_even": False},
    "pad2d": {"top_first": True},
    "strided_slice": {"ends_before_first": True},
}
# Settings for devices, quantisation tools and training.
_HINTS = re.compile(
    r"use_(cudnn|mkldnn|onednn|quantizer|addto)|(mkldnn|onednn)_data_type|[Ss]cale_(in|out|x|y|weights)\w*"
    r"|force_(cpu|fp32_output)|exhaustive_search|workspace_size_MB|is_test|with_quant_attr|place_type"
    r"|\w*_threshold|fuse_(alpha|beta)|[xy]_data_format|in_dtype|inplace|name|is_sparse|is_distributed"
    r"|remote_prefetch|trainer_id|slot|epmap|table_names|height_sections|grad_inplace|struct_name"
)
# Fused forms that are not implemented, which ordinary files list as switched off.
_SWITCHES = re.compile(r"fuse\w+")


class Variables(list[str]):
    """An attribute whose value is held by variables."""


class Described(NamedTuple):
    """An operator as the file gives it."""

    type: str
    inputs: dict[str, list[str]]
    outputs: dict[str, list[str]]
    attributes: dict[str, Any]


class _Row(NamedTuple):
    operator: str
    sources: dict[str, list[str]]
    outputs: list[str]


def _parse_rows() -> dict[str, _Row]:
    rows: dict[str, _Row] = {}
    for line in _ROWS.strip().splitlines():
        names, operator, bindings, outputs = (*line.split(":"), "", "")[:4]
        sources = {b.split("=")[0]: b.split("=")[1].split("|") for b in bindings.split()}
        claimed = {source.rstrip("*") for listed in sources.values() for source in listed}
        sources = {slot.lower(): [slot] for slot in "XY" if slot not in claimed} | sources
        for name in names.split():
            rows.setdefault(
                name, _Row(operator.strip() or name, sources, outputs.split() or ["Out"])
            )
    return rows


ROWS = _parse_rows()


def _names(slots: dict[str, list[str]], slot: str) -> Names:
    listed = slots.get(slot.rstrip("*"), [])
    return listed if slot.endswith("*") else listed[0] if listed else None


def _bind(op: PaddleOp, old: Described, parameter: str, sources: list[str]) -> None:
    for source in sources:
        value = old.attributes.get(source)
        if names := _names(old.inputs, source) or (isinstance(value, Variables) and value):
            op.inputs[parameter] = names
            return
        if value is not None and (value not in ("", []) or source == sources[-1]):
            op.attributes[parameter] = value
            return
    if any(old.attributes.get(source) == [] for source in sources):
        op.attributes[parameter] = []


def translate(old: Described) -> PaddleOp:
    row = ROWS.get(old.type)
    if row is None:
        written = list(each_name(old.outputs.values()))
        read: list[Names] = [*old.inputs.values()]
        return PaddleOp(old.type, old.type, [written], read, unsupported=[old.type])
    outputs = [_names(old.outputs, slot) for slot in row.outputs]
    op = PaddleOp(row.operator, next(each_name(outputs), old.type), outputs)
    operator = OPERATORS[row.operator]
    sources = {name: row.sources.get(name, [name]) for name in operator.parameters}
    for parameter, listed in sources.items():
        _bind(op, old, parameter, listed)
    if old.type == "write_to_array":  # it changes its output in place
        op.inputs["array"] = outputs[0]
    op.attributes |= _OLD_RULES.get(old.type, {})
    known = {source.rstrip("*") for listed in sources.values() for source in listed}
    for key in {*old.inputs, *old.attributes} - known - operator.ignored:
        switched_off = _SWITCHES.fullmatch(key) and not old.attributes.get(key)
        if not switched_off and not _HINTS.fullmatch(key):
            op.unsupported.append(f"{old.type}({key})")
    return op
