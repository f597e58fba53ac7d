"""Lets einops take our tensors. It is never imported here: whichever comes second joins them."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from typing import Any

from hybridize._array import creation, einsum, joining, shaping
from hybridize._ops.mode import mode
from hybridize._ops.op import Array
from hybridize._ops.tensor import Tensor

_BACKENDS = "einops._backends"


class _Backend:
    """What einops needs beyond its defaults, which use the methods of a tensor."""

    framework_name = "hybridize"

    def is_appropriate_type(self, tensor: object) -> bool:
        return isinstance(tensor, Tensor) and not (mode.trace and mode.trace.is_foreign)

    def is_float_type(self, x: Tensor) -> bool:
        return x.is_floating_point()

    def from_numpy(self, x: Array) -> Tensor:
        return creation.tensor(x)

    def to_numpy(self, x: Tensor) -> Array:
        return x.numpy()

    def stack_on_zeroth_dimension(self, tensors: Sequence[Tensor]) -> Tensor:
        return joining.stack(tensors)

    def concat(self, tensors: Sequence[Tensor], axis: int) -> Tensor:
        return joining.concat(tensors, axis)

    def add_axes(self, x: Tensor, n_axes: int, pos2len: Mapping[int, Any]) -> Tensor:
        x = shaping.expand_dims(x, tuple(pos2len))
        return x.expand([pos2len.get(axis, -1) for axis in range(n_axes)]).clone()

    def einsum(self, pattern: str, *tensors: Tensor) -> Tensor:
        return einsum.einsum(pattern, *tensors)


def _register() -> bool:
    backends = sys.modules.get(_BACKENDS)
    if backends is None or not hasattr(backends, "AbstractBackend"):
        return False
    if _Backend.framework_name not in backends._loaded_backends:
        backend = type("Backend", (_Backend, backends.AbstractBackend), {"__module__": __name__})()
        # einops would find the class itself, but by a search that a graph cannot repeat.
        backends._loaded_backends[backend.framework_name] = backend
        backends._type2backend[Tensor] = backend
    return True


class _Watcher:
    """An import finder that finds nothing. einops imports more of itself after its back ends."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> None:
        if name.startswith("einops."):
            _register()


def join_einops() -> None:
    if not _register():
        sys.meta_path.insert(0, _Watcher)
