"""Saving and loading programs."""

from __future__ import annotations

from typing import Any

from hybridize import static
from hybridize._errors import ArgumentError
from hybridize.compat._common import offer
from hybridize.compat.paddle import _files
from hybridize.compat.paddle._tensor import adopted
from hybridize.compat.paddle.static._programs import Program, as_paddle, unwrapped
from hybridize.static._program import listed


def save_inference_model(
    path_prefix: Any, feed_vars: Any, fetch_vars: Any, executor: Any = None, *, program: Any = None
) -> None:
    """Write `path_prefix + ".hz"`."""
    first: Any = next(iter(listed(fetch_vars)), None)
    if program is None and getattr(first, "_trace", None) is not None:
        program = first._trace.program
    _files.export(unwrapped(program).with_outputs(fetch_vars, feed_vars), path_prefix)


def load_inference_model(
    path_prefix: Any,
    executor: Any = None,
    *,
    model_filename: Any = None,
    params_filename: Any = None,
) -> Any:
    """The program, the names of its feeds, and its fetches."""
    model, program = _files.load_trainable(path_prefix, model_filename, params_filename), Program()
    with static.program_guard(program, Program()):
        feeds = [static.data(spec.name, spec.shape, spec.dtype) for spec in model.inputs]
        fetches = model.entry_point().flat(*feeds)
    for fetch, spec in zip(fetches, model.outputs, strict=True):
        program._trace.set_name(fetch, program._trace.free_name(spec.name))
    return [program.with_outputs(fetches), [spec.name for spec in model.inputs], adopted(fetches)]


def save(program: Any, model_path: Any, protocol: int = 4) -> None:
    """Write the weights as `model_path + ".pdparams"`. The optimiser's state is not written."""
    _files.save(as_paddle(unwrapped(program)).state_dict(), f"{model_path}.pdparams", protocol)


def load_program_state(model_path: Any) -> Any:
    return _files.load(f"{str(model_path).removesuffix('.pdparams')}.pdparams", return_numpy=True)


def set_program_state(program: Any, state_dict: Any) -> None:
    program = as_paddle(unwrapped(program))
    own = program.state_dict()
    wrong = [
        name
        for name, parameter in own.items()
        if name not in state_dict or tuple(state_dict[name].shape) != parameter.type.shape
    ]
    if wrong:
        raise ArgumentError(
            f"The saved state lacks {', '.join(wrong)}, or has another shape there. "
            "The program is unchanged."
        )
    program.set_state_dict({name: state_dict[name] for name in own})


def load(program: Any, model_path: Any, executor: Any = None) -> None:
    set_program_state(program, load_program_state(model_path))


offer(globals())
