"""The one dispatcher: every op goes through `apply`, to be run now or recorded in a graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hybridize._ir import TensorType
from hybridize._ops import creation, devices, movement, tape
from hybridize._ops.device_array import DeviceArray, Gpu
from hybridize._ops.mode import mode, no_grad
from hybridize._ops.op import Array, Composite, Op, as_tuple
from hybridize._ops.tensor import Tensor, wrap


class _Hooks:
    """What higher layers supply: the package root the first four, a GPU when it is opened the
    next, and watchers the last three."""

    # By the name of another library's top-level module: what loads its front end for capture.
    front_ends: dict[str, Callable[[], Any]]
    # Makes a static program of a `to_static` function.
    make_program: Callable[[Any], Any]
    # The GPU of a name, or an error that says why it cannot be used.
    open_gpu: Callable[[str], Gpu]
    # Runs one op as native code.
    run_kernel: Callable[[Op, Sequence[Array]], Sequence[Array]] | None = None
    # Runs one op on the GPU of a name.
    run_on_gpu: Callable[[Op, Sequence[Array], str], Sequence[Array]]
    # Sees every eager op with its operands and results, for logs and debugging modes.
    observe: Callable[[Op, Sequence[Array], Sequence[Array]], None] | None = None
    # Stands in for each call of an executable, which is its first argument.
    run_graph: Callable[..., list[Array]] | None = None


hooks = _Hooks()


def apply(op: Op, *operands: Tensor) -> Tensor:
    """Apply an op that has one result."""
    return apply_all(op, operands)[0]


def apply_all(op: Op, operands: Sequence[Tensor]) -> list[Tensor]:
    if mode.trace is not None:
        return mode.trace.apply(op, operands)
    arrays: list[Any] = []  # none is a graph value, and `array_of` would cost a call for each
    taped = False
    for operand in operands:
        if operand._trace is not None:
            return operand._trace.apply_from_outside(op, operands)
        arrays.append(operand._data)
        taped = taped or operand._edge is not None
    taped = taped and mode.grad_enabled
    if taped and isinstance(op, Composite) and not op.has_gradient_rule:
        op.infer(*_types(arrays))
        if DeviceArray.in_use:
            return list(as_tuple(devices.call_beside(op.decompose, operands, {})))
        return list(as_tuple(op.decompose(*operands)))
    results = [wrap(array) for array in evaluate(op, arrays)]
    if taped:
        tape.record(op, operands, results)
    return results


def _types(arrays: Sequence[Array]) -> list[TensorType]:
    return [TensorType(array.dtype, array.shape) for array in arrays]


def evaluate(op: Op, arrays: Sequence[Array]) -> Sequence[Array]:
    """Run an op on arrays."""
    if op.infers_eagerly:
        op.infer(*_types(arrays))
    if DeviceArray.in_use and (gpu := _gpu_for(op, arrays)):
        with devices.following(gpu):
            results = _evaluate_on_gpu(op, arrays, gpu)
    elif hooks.run_kernel is not None and mode.use_kernels and op.wants_kernel(*arrays):
        results = hooks.run_kernel(op, arrays)
    elif isinstance(op, Composite) and type(op).evaluate is Op.evaluate:
        results = _decomposed(op, arrays)
    else:
        results = _evaluate_with_numpy(op, arrays)
    if hooks.observe is not None:
        hooks.observe(op, arrays, results)
    return results


def _decomposed(op: Composite, arrays: Sequence[Array]) -> list[Array]:
    with no_grad():
        return [result._data for result in as_tuple(op.decompose(*map(wrap, arrays)))]


def _gpu_for(op: Op, arrays: Sequence[Array]) -> str | None:
    if not mode.use_kernels:
        return None
    if isinstance(op, devices.Transfer):
        return op.device if op.device != devices.CPU else devices.gpu_among(arrays)
    found = devices.gpu_among(arrays, strict=mode.gpu is None and not op.has_effect)
    return found or (mode.gpu if isinstance(op, creation.Iota | movement.BroadcastTo) else None)


def _evaluate_on_gpu(op: Op, arrays: Sequence[Array], gpu: str) -> Sequence[Array]:
    if isinstance(op, devices.Transfer):
        return [op.evaluate(*arrays)]
    if op.has_effect or op.runs_on_host:
        return [devices.moved_array(result, gpu) for result in as_tuple(op.evaluate(*arrays))]
    # A composite that may want a kernel on the CPU is plain arithmetic, and is fused here too.
    if isinstance(op, Composite) and type(op).wants_kernel is Op.wants_kernel:
        return _decomposed(op, arrays)
    return hooks.run_on_gpu(op, [devices.moved_array(a, gpu) if a.ndim else a for a in arrays], gpu)


def _evaluate_with_numpy(op: Op, arrays: Sequence[Array]) -> list[Array]:
    try:
        with np.errstate(all="ignore"):
            results = op.evaluate(*arrays)
        return list(map(np.asarray, results)) if type(results) is tuple else [np.asarray(results)]
    except (ValueError, TypeError) as error:
        if op.infers_eagerly:
            raise
        failure = error
    op.infer(*_types(arrays))  # says what is wrong in our words
    raise failure
