"""The one dispatcher: every op goes through `apply`, to be run now or recorded in a graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hybridize._ir import TensorType
from hybridize._ops import tape
from hybridize._ops.mode import mode, no_grad
from hybridize._ops.op import Array, Composite, Op, as_tuple
from hybridize._ops.tensor import Tensor, wrap


class _Hooks:
    """What higher layers supply: the package root the first three, and watchers the last three."""

    # By the name of another library's top-level module: what loads its front end for capture.
    front_ends: dict[str, Callable[[], Any]]
    # Makes a static program of a `to_static` function.
    make_program: Callable[[Any], Any]
    # Runs one op as native code.
    run_kernel: Callable[[Op, Sequence[Array]], Sequence[Array]] | None = None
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
    if hooks.run_kernel is not None and mode.use_kernels and op.wants_kernel(*arrays):
        results = hooks.run_kernel(op, arrays)
    elif isinstance(op, Composite) and type(op).evaluate is Op.evaluate:
        with no_grad():
            results = [result._data for result in as_tuple(op.decompose(*map(wrap, arrays)))]
    else:
        results = _evaluate_with_numpy(op, arrays)
    if hooks.observe is not None:
        hooks.observe(op, arrays, results)
    return results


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
