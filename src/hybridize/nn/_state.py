"""Checking a state dict against a model, in full before anything changes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from hybridize._errors import DTypeError, HybridizeError
from hybridize._ops import creation
from hybridize._ops.tensor import Tensor

_LISTED = 8


class StateDictError(HybridizeError, RuntimeError, ValueError):
    """Saved weights do not fit the model."""

    problems = ""


class IncompatibleKeys(NamedTuple):
    """What `load_state_dict` did not find, and what it found no place for."""

    missing_keys: list[str]
    unexpected_keys: list[str]


def _listed(items: list[str], separator: str = ", ") -> str:
    rest = f" and {len(items) - _LISTED} more" if len(items) > _LISTED else ""
    return separator.join(items[:_LISTED]) + rest


def _for_numpy(value: Any) -> Any:
    """A PyTorch tensor in a form that NumPy takes: off its tape and device, and not a narrow float."""
    if not str(getattr(value, "dtype", "")).startswith("torch."):
        return value
    value = value.detach().cpu()
    return value.float() if value.is_floating_point() and value.element_size() < 4 else value


def _as_value(key: str, value: Any, target: Tensor) -> Tensor:
    try:
        tensor = creation.as_tensor(_for_numpy(value))
    except HybridizeError as error:
        raise DTypeError(f"The entry {key} is not a tensor or an array. {error.message}") from None
    if not np.can_cast(tensor.dtype, target.dtype, "same_kind"):
        raise DTypeError(f"The entry {key} is {tensor.dtype}, but the model needs {target.dtype}.")
    return creation.as_tensor(tensor.detach(), target.dtype)


def matched_values(
    own: Mapping[str, Tensor],
    given: Mapping[str, Any],
    strict: bool,
    shapes: Mapping[str, tuple[int, ...]],
) -> tuple[dict[str, Tensor], IncompatibleKeys]:
    """The new value for each key on both sides. `shapes` overrides the shapes that are needed."""
    values = {key: _as_value(key, given[key], own[key]) for key in own if key in given}
    # A tied weight is one tensor under several keys, and safetensors files hold only one of them.
    filled = {id(own[key]) for key in values}
    missing = [key for key, tensor in own.items() if id(tensor) not in filled]
    # Many checkpoints leave out batch norm's counter, which only a cumulative average reads.
    missing = [key for key in missing if not key.endswith("num_batches_tracked")]
    keys = IncompatibleKeys(missing, [str(key) for key in given if key not in own])
    needed = {key: shapes.get(key, own[key].type.shape) for key in values}
    misshapen = [
        f"{key} is {value.type.shape} but the model needs {needed[key]}"
        for key, value in values.items()
        if value.type.shape != needed[key]
    ]
    problems = [f"Wrong shapes: {_listed(misshapen, '; ')}."] if misshapen else []
    if strict and keys.missing_keys:
        problems.append(f"Missing keys: {_listed(keys.missing_keys)}.")
    if strict and keys.unexpected_keys:
        problems.append(f"Unexpected keys: {_listed(keys.unexpected_keys)}.")
    if problems:
        fix = "remove the misshapen entries and " if misshapen else ""
        error = StateDictError(
            f"The weights do not fit the model, which is unchanged. {' '.join(problems)} "
            f"To load only those that fit, {fix}pass strict=False."
        )
        error.problems = " ".join(problems)
        raise error
    return values, keys
