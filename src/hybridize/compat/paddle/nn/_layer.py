"""`Layer`."""

from __future__ import annotations

import functools
import re
import types
import warnings
from collections import OrderedDict
from typing import Any

import hybridize as hz
from hybridize._ops import variables
from hybridize.compat._common import check_arguments, is_capturing, missing_name
from hybridize.compat.paddle import _names
from hybridize.compat.paddle._devices import _name_of
from hybridize.compat.paddle._parameters import make_parameter
from hybridize.compat.paddle._tensor import adopted, as_argument, plain


def entering(function: Any) -> Any:
    """`function`, for callers that may have tensors of our own class, such as `hz.save`."""
    if getattr(function, "_converts_arguments", False):
        return function

    @functools.wraps(function)
    def entry(*args: Any, **kwargs: Any) -> Any:
        named = {key: as_argument(value) for key, value in kwargs.items()}
        return function(*[as_argument(value) for value in args], **named)

    entry._converts_arguments = True  # type: ignore[attr-defined]
    return entry


class Layer(hz.nn.Module):
    """One of our modules with Paddle's methods. `hybridize()` and `hz.save` work on it."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        self = super().__new__(cls)
        words = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z]{2})", "_", cls.__name__)
        vars(self).update(_full_name=_names.generate(words.lower()), _dtype=None)
        return self

    def __init__(self, name_scope: Any = None, dtype: Any = None) -> None:
        self._dtype = dtype
        if name_scope is not None:
            self._full_name = _names.generate(name_scope)

    def __init_subclass__(cls) -> None:
        if isinstance(vars(cls).get("forward"), types.FunctionType):
            cls.forward = entering(cls.forward)

    def __getattr__(self, name: Any) -> Any:
        if is_capturing():  # `hasattr` ends here, and a graph cannot look for a near name
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")
        raise missing_name(type(self).__name__, name, dir(self))

    def full_name(self) -> Any:
        return self._full_name

    def create_parameter(
        self,
        shape: Any,
        attr: Any = None,
        dtype: Any = None,
        is_bias: bool = False,
        default_initializer: Any = None,
    ) -> Any:
        settings = (attr, dtype or self._dtype, is_bias, default_initializer)
        return make_parameter(self._full_name, shape, *settings)

    def add_parameter(self, name: Any, parameter: Any) -> Any:
        setattr(self, name, parameter)
        return parameter

    def add_sublayer(self, name: Any, sublayer: Any) -> Any:
        setattr(self, name, sublayer)
        return sublayer

    def register_buffer(self, name: Any, tensor: Any, persistable: bool = True) -> None:
        super().register_buffer(name, tensor, persistable)
        adopted(getattr(self, name))

    def register_forward_post_hook(self, hook: Any) -> Any:
        return self.register_forward_hook(hook)

    @property
    def _sub_layers(self) -> Any:
        return OrderedDict(self._members(hz.nn.Module))

    @property
    def _parameters(self) -> Any:
        return OrderedDict(self._members(hz.nn.Parameter))

    def named_parameters(
        self, prefix: str = "", include_sublayers: bool = True, remove_duplicate: bool = True
    ) -> Any:
        return super().named_parameters(prefix, include_sublayers, remove_duplicate)

    def parameters(self, include_sublayers: bool = True) -> Any:
        return [parameter for _, parameter in self.named_parameters("", include_sublayers)]

    def named_buffers(
        self, prefix: str = "", include_sublayers: bool = True, remove_duplicate: bool = True
    ) -> Any:
        return super().named_buffers(prefix, include_sublayers, remove_duplicate)

    def buffers(self, include_sublayers: bool = True) -> Any:
        return [buffer for _, buffer in self.named_buffers("", include_sublayers)]

    def named_sublayers(self, prefix: str = "", include_self: bool = False) -> Any:
        return iter(list(self.named_modules(prefix=prefix))[0 if include_self else 1 :])

    def sublayers(self, include_self: bool = False) -> Any:
        return [layer for _, layer in self.named_sublayers("", include_self)]

    def clear_gradients(self, set_to_zero: bool = True) -> None:
        self.zero_grad(set_to_none=not set_to_zero)

    def state_dict(
        self, *, structured_name_prefix: str = "", prefix: str = "", keep_vars: bool = True
    ) -> Any:
        """The live tensors, as in Paddle."""
        return OrderedDict(
            super().state_dict(prefix=structured_name_prefix + prefix, keep_vars=keep_vars)
        )

    def set_state_dict(self, state_dict: Any, use_structured_name: bool = True) -> Any:
        """Returns the missing and the unexpected keys. A wrong shape is an error."""
        own = self.state_dict()
        if not use_structured_name:
            keys = {tensor.name: key for key, tensor in own.items()}
            state_dict = {keys.get(name, name): value for name, value in state_dict.items()}
        given = {key: value for key, value in state_dict.items() if not key.endswith("@@")}
        found = variables.setting_up(self._load)(given)
        loaded = {id(own[key]) for key in given if key in own}
        missing = [key for key in found.missing_keys if id(own[key]) not in loaded]
        if missing:
            warnings.warn(
                f"The state dict lacks {', '.join(missing)}, which stay as they were.", stacklevel=3
            )
        return missing, found.unexpected_keys

    def _load(self, given: Any) -> Any:
        return self.load_state_dict(plain(given), strict=False)

    set_dict = load_dict = set_state_dict

    def to(self, device: Any = None, dtype: Any = None, blocking: Any = None) -> Any:  # type: ignore[override]
        return super().to(dtype=dtype, device=None if device is None else _name_of(device))

    def astype(self, dtype: Any) -> Any:
        return self.to(dtype=dtype)

    def float(self) -> Any:
        return self.astype("float32")


check_arguments(globals())
