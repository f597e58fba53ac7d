"""Front ends: how capture takes another library's tensors, and what that library's code means.

A capture that meets such a library starts again with its front end. All its tensors are then the
library's as far as the interpreted code can tell, although each is held as one of ours.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from hybridize._ops.dispatch import hooks
from hybridize._ops.tensor import Tensor

# Takes the machine and the call's arguments.
Model = Callable[..., Any]


class Weights(Protocol):
    """The outside tensors of one graph."""

    def twin(self, tensor: Any) -> Tensor:
        """Its twin, which `refresh` will keep up to date."""

    def refresh(self) -> bool:
        """Give each twin its tensor's present value. False if the graph no longer fits them."""


class FrontEnd(Protocol):
    name: str
    tensor_class: type

    # Tensors.

    def weights(self) -> Weights: ...

    def twin(self, tensor: Any) -> Tensor:
        """The one of ours that stands for it in all graphs, with its present value."""

    def keep(self, tensor: Any) -> Callable[[], None]:
        """What gives it back its present value and gradient."""

    def require_plain(self, tensor: Any) -> None:
        """Refuse a kind of tensor that a graph cannot take."""

    def lift(self, tensor: Any) -> Tensor:
        """One of ours with its value, for one call."""

    def handed_back(self, tensor: Tensor) -> Any:
        """One of the library's with its value."""

    def source_of(self, tensor: Tensor) -> Any:
        """The library's tensor behind a twin or a lifted tensor, else None."""

    def run(
        self, runner: Callable[[list[Tensor]], list[Tensor]], inputs: list[Tensor]
    ) -> list[Any]:
        """A graph's results as the library's tensors, which its gradients can pass through."""

    def narrowing(self, tensor: Tensor) -> Callable[[Any], Any]:
        """What gives a result the dtype that this cell stands for, where a graph has a wider one."""

    def warn_of_differences(self, weights: Sequence[Tensor]) -> None:
        """Where a graph that reads these will not round as the library does."""

    def store(self, target: Any, new: Any, with_grad: bool) -> None:
        """Change one of the library's tensors in place."""

    def share_memory(self, written: Sequence[Any], others: Sequence[Any]) -> bool: ...

    # The state of the library.

    def is_grad_enabled(self) -> bool: ...

    def unusual_setting(self) -> str | None:
        """A setting that is on now and changes what the library computes, if there is one."""

    def draw_seed(self) -> int: ...

    def is_module(self, value: object) -> bool: ...

    # The meaning of its code.

    def model(self, function: object) -> Model | None:
        """What capture does in place of one of the library's functions or classes."""

    def operator(self, function: object) -> Callable[..., Any]:
        """What a function of the `operator` module does with tensors."""

    def attribute(self, m: Any, tensor: Tensor, name: str) -> Any: ...

    def set_attribute(self, m: Any, tensor: Tensor, name: str, value: object) -> None: ...

    def tuple_class(self, kind: type) -> type | None:
        """The class that stands for one of the library's classes of tuples."""

    def class_of(self, m: Any, value: object) -> type | None:
        """The library's class for a tensor or another stand-in."""

    def is_instance(self, m: Any, tensor: Tensor, kinds: Any) -> bool: ...

    def maker(self, kind: type) -> Callable[[Sequence[Any]], Any] | None:
        """What makes the library's own object from the items of a stand-in of this class."""


def for_module(name: str) -> FrontEnd | None:
    """The front end for the library that a module belongs to, which is therefore loaded already."""
    load = hooks.front_ends.get(name.partition(".")[0])
    return load() if load else None


@functools.lru_cache(maxsize=4096)
def _for_modules(names: tuple[str, ...]) -> FrontEnd | None:
    return next(filter(None, map(for_module, names)), None)


def for_object(value: object) -> FrontEnd | None:
    """The front end for an instance of a library's class, or of a subclass."""
    return _for_modules(tuple([str(base.__module__) for base in type(value).__mro__]))


def for_tensor(value: object) -> FrontEnd | None:
    found = for_object(value)
    return found if found is not None and isinstance(value, found.tensor_class) else None


def is_module(value: object) -> bool:
    """Whether it is another library's layer, with `training`, `modules` and `state_dict` like ours."""
    found = for_object(value)
    return found is not None and found.is_module(value)


def as_ours(value: Any) -> Any:
    """The twin of another library's tensor. Anything else is unchanged."""
    return value if (found := for_tensor(value)) is None else found.twin(value)
