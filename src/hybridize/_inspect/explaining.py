"""`hz.explain`."""

from __future__ import annotations

from typing import Any

from hybridize._inspect.kernels import known_sizes
from hybridize._inspect.report import Report
from hybridize._inspect.stages import Stage
from hybridize._inspect.subjects import Subject, name_of, require_callable, subject_of
from hybridize._ops.device_array import CPU
from hybridize._ops.devices import device_name, gpu_among
from hybridize._ops.mode import eagerly
from hybridize._ops.tensor import array_of
from hybridize._runtime.runner import Training
from hybridize._runtime.watching import hidden, recompiled, with_ambient_options


def explain(
    model: Any, /, *inputs: Any, input_spec: Any = None, device: Any = None, **named_inputs: Any
) -> Report:
    """Report what calling a module, a function or a loaded model runs, without running it.

    An `InputSpec` may stand for any input. Without inputs, those of the model's own spec or of its
    last call are used. `device` asks what that device would run, and it need not be there.
    """
    model = require_callable(model, "explain")
    with eagerly(), hidden():
        subject = subject_of(model, inputs, named_inputs, input_spec)
        training = subject.runner.training(subject.needed) if any(subject.needed) else None
        executable = with_ambient_options(
            training.forward if training else subject.runner.executable
        )
        arrays = [array_of(tensor) for tensor in subject.examples or ()]
        whole = len(arrays) == len(executable.graph.parameters)
        device = device_name(
            device or (executable.location(arrays).device if whole else _of_weights(subject))
        )
        executable = recompiled(executable, device=device)
        known = known_sizes(executable.graph, arrays)
        call = Stage(
            executable,
            executable.channels_last_inputs(arrays) if whole and device == CPU else (),
            known,
        )
        backward = _backward(training, call) if training else None
        return Report(name_of(model), subject, call, backward)


def _of_weights(subject: Subject) -> str:
    return gpu_among(map(array_of, subject.outside), strict=False) or CPU


def _backward(training: Training, forward: Stage) -> Stage:
    """The backward pass, which takes the residuals in the layout that the forward one leaves."""
    executable, residuals = with_ambient_options(training.backward), training.split.residuals
    executable = recompiled(executable, device=forward.executable.options.device)
    parameters = executable.graph.parameters
    first = len(parameters) - len(residuals)
    flags = forward.plan.channels_last_results
    last = [
        new
        for new, old in enumerate(training.split.backward.inputs)
        if old in forward.channels_last
    ]
    last += [position for position, result in enumerate(residuals, first) if flags[result]]
    return Stage(executable, tuple(last), forward.known)
