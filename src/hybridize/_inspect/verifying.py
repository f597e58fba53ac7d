"""`hz.verify`."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from hybridize._capture import front_ends
from hybridize._errors import ArgumentError
from hybridize._inspect.blaming import CODE_GENERATION, Reference, guilty_kernel, guilty_pass
from hybridize._inspect.comparing import Tolerance, is_rounding
from hybridize._inspect.kernels import KernelReport
from hybridize._inspect.preserving import Snapshot
from hybridize._inspect.subjects import require_callable, whole_call
from hybridize._inspect.wording import counted
from hybridize._ops import Tensor
from hybridize._ops.device_array import DeviceArray
from hybridize._ops.devices import moved_array, put_array
from hybridize._ops.replay import evaluate_graph
from hybridize._ops.tensor import array_of
from hybridize._printable import printable
from hybridize._runtime.watching import Run, Watcher, hidden
from hybridize._trees import named_leaves

_CAPTURE = "capture"
_DISABLE = "HYBRIDIZE_DISABLE"
_MOST_SHOWN = 5
# A tensor's position in the snapshot, or None for a result, and its name.
_Key = tuple[Any, str]
_Outcome = dict[_Key, Any]


@dataclass(frozen=True, repr=False)
class Verification:
    """True if the compiled call equals the imperative one. If not, it says who is to blame.

    `pass_name` is a pass, `code_generation` or `capture`. `kernel` is the first with a wrong
    output, and None if the fault is not in one. `unstable` names the written tensors that differ,
    but no more than rounding in the inputs moves the imperative run itself.
    """

    compared: int
    unstable: tuple[str, ...] = ()
    differences: tuple[str, ...] = ()
    pass_name: str | None = None
    kernel: KernelReport | None = None

    @property
    def ok(self) -> bool:
        return not self.differences

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        if self.ok:
            text = f"The graph equals the imperative run in {counted(self.compared, 'value')}."
            note = f" Rounding is amplified in {', '.join(self.unstable)}." if self.unstable else ""
            return printable(text + note)
        lines = ["The graph differs from the imperative run:"]
        lines += [f"  {difference}" for difference in self.differences[:_MOST_SHOWN]]
        if len(self.differences) > _MOST_SHOWN:
            lines.append(f"  and {len(self.differences) - _MOST_SHOWN} more")
        if self.kernel is not None:
            lines.append(f"First wrong kernel: {self.kernel}")
        causes = {
            _CAPTURE: "capture. The native code agrees with the graph that was captured.",
            CODE_GENERATION: "code generation. The graph is right after every pass.",
        }
        lines.append(
            f"Responsible: {causes.get(self.pass_name or '', f'the pass {self.pass_name}.')}"
        )
        return "\n".join(map(printable, lines))

    __repr__ = __str__


class _Recorder(Watcher):
    def __init__(self) -> None:
        self.runs: list[Run] = []

    @contextmanager
    def _around_graph(self, run: Run) -> Iterator[None]:
        yield
        self.runs.append(run)


class _Uncompiled(Watcher):
    """A model from a file has no Python to run, so NumPy evaluates its graph."""

    @contextmanager
    def _around_graph(self, run: Run) -> Iterator[None]:
        results = evaluate_graph(run.executable.graph, run.arrays)
        places = run.executable.location(run.arrays).results
        run.results = list(map(moved_array, results, places)) if places else results
        yield


@contextmanager
def _imperatively() -> Iterator[None]:
    previous, os.environ[_DISABLE] = os.environ.get(_DISABLE), "1"
    try:
        with _Uncompiled():
            yield
    finally:
        del os.environ[_DISABLE]
        os.environ.update({} if previous is None else {_DISABLE: previous})


def _leaves(value: Any, name: str, depth: int = 4) -> Iterator[tuple[str, Any]]:
    """An object that cannot compare itself, such as a cache of keys, counts by its attributes."""
    for path, leaf in named_leaves(value, name):
        is_plain = type(leaf).__eq__ is object.__eq__ and not callable(leaf)
        if depth and is_plain and hasattr(leaf, "__dict__"):
            for key, part in vars(leaf).items():
                yield from _leaves(part, f"{path}.{key}", depth - 1)
        else:
            yield path, leaf


def _backward(leaves: list[Any]) -> None:
    """Uneven seeds, since the gradient of a plain sum vanishes behind a softmax or a norm."""
    terms = [
        (leaf * leaf.new_tensor(np.cos(np.arange(leaf.numel())).reshape(leaf.shape))).sum()
        for leaf in leaves
        if isinstance(front_ends.as_ours(leaf), Tensor) and leaf.requires_grad
    ]
    if not terms:
        raise ArgumentError("No result needs a gradient. Leave out gradients=True.")
    sum(terms[1:], terms[0]).backward()


def _outcome(call: Callable[[], Any], snapshot: Snapshot, gradients: bool) -> _Outcome:
    """A call's results, and the state that it leaves, which is then put back."""
    with snapshot:
        leaves = dict(_leaves(call(), "result"))
        if gradients:
            _backward(list(leaves.values()))
        results: _Outcome = {
            (None, name): array_of(leaf) if isinstance(leaf, Tensor) else leaf
            for name, leaf in zip(leaves, map(front_ends.as_ours, leaves.values()), strict=True)
        }
        found = results | snapshot.arrays()
        return {key: np.asarray(x) if isinstance(x, DeviceArray) else x for key, x in found.items()}


def _difference(actual: Any, expected: Any, tolerance: Tolerance) -> str | None:
    if isinstance(actual, float) and isinstance(expected, float):  # most come from float32 tensors
        actual, expected = np.asarray(actual, np.float32), np.asarray(expected, np.float32)
    if isinstance(actual, np.ndarray) and isinstance(expected, np.ndarray):
        return tolerance.difference(actual, expected)
    if type(actual) is type(expected) and actual == expected:
        return None
    shown = ["a tensor" if isinstance(x, np.ndarray) else repr(x) for x in (actual, expected)]
    return f"is {shown[0]}, not {shown[1]}"


def _differences(
    keys: list[_Key], actual: _Outcome, expected: _Outcome, tolerance: Tolerance
) -> dict[_Key, str]:
    texts = {key: _difference(actual.get(key), expected.get(key), tolerance) for key in keys}
    return {key: f"{key[1]} {text}" for key, text in texts.items() if text}


def _nudge(snapshot: Snapshot) -> None:
    """Move each float by its last bit, until the snapshot is restored."""
    generator = np.random.default_rng(0)
    for tensor in snapshot.tensors:
        if tensor.dtype.kind == "f":
            signs = generator.choice([-1.0, 1.0], tensor.shape).astype(tensor.dtype)
            put_array(tensor, np.asarray(tensor.numpy() * (1 + signs * np.finfo(tensor.dtype).eps)))


def _blame(runs: list[Run], tolerance: Tolerance) -> tuple[str, KernelReport | None]:
    for run in runs:
        reference = Reference(run.executable.graph, run.arrays)
        if not tolerance.agree(run.results or [], reference.results):
            return (
                guilty_pass(run.executable, run.arrays, reference.results, tolerance),
                guilty_kernel(run.executable, run.arrays, reference, tolerance),
            )
    return _CAPTURE, None


def verify(
    model: Any,
    /,
    *inputs: Any,
    rtol: float | None = None,
    atol: float | None = None,
    gradients: bool = False,
    **named_inputs: Any,
) -> Verification:
    """Run a model imperatively and as native code, and compare. The model is not changed.

    Results are compared, and every tensor that the call writes: weights, statistics and `.grad`.
    With `gradients`, both runs go on to a backward pass from the results.
    """
    model = require_callable(model, "verify")
    snapshot = Snapshot({"": model, "inputs": inputs, "named inputs": named_inputs})
    before, call = snapshot.arrays(), whole_call(model, inputs, named_inputs)
    with _imperatively():
        expected = _outcome(call, snapshot, gradients)
    with _Recorder() as recorder:
        actual = _outcome(call, snapshot, gradients)
    if not recorder.runs:
        raise ArgumentError("No graph ran, so nothing can be verified. Unset HYBRIDIZE_DISABLE.")
    options = [run.executable.options for run in recorder.runs]
    is_rounded = any(given.precision == "bfloat16" or given.weights for given in options)
    tolerance = Tolerance(rtol, atol, "bfloat16" if is_rounded else "float32")
    # What neither run wrote is still the same array, and needs no comparing.
    keys = [
        key
        for key in expected | actual
        if key not in before or not (before[key] is actual[key] is expected[key])
    ]
    found = _differences(keys, actual, expected, tolerance)
    unstable: tuple[str, ...] = ()
    if found and all(key in before for key in found):  # results are never excused
        _nudge(snapshot)
        with _imperatively():
            nudged = _outcome(call, snapshot, gradients)
        excused = [k for k in found if is_rounding(actual[k], expected[k], nudged[k])]
        unstable = tuple(name for _, name in excused)
        found = {key: text for key, text in found.items() if key not in excused}
    if not found:
        return Verification(len(keys), unstable)
    with snapshot, hidden():
        culprits = _blame(recorder.runs, tolerance)
    return Verification(len(keys), unstable, tuple(found.values()), *culprits)
