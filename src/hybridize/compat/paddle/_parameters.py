"""Parameters, and the attributes that describe them."""

from __future__ import annotations

import copy
import weakref
from typing import Any

import hybridize as hz
from hybridize._errors import DTypeError
from hybridize._ops import variables
from hybridize._ops.mode import eagerly
from hybridize.compat._common import check_arguments
from hybridize.compat.paddle import _names
from hybridize.compat.paddle._creation import get_default_dtype
from hybridize.compat.paddle._devices import _name_of
from hybridize.compat.paddle._tensor import Tensor
from hybridize.nn._parameter import blank
from hybridize.static._building import in_static_mode


class ParamAttr:
    def __init__(
        self,
        name: str | None = None,
        initializer: Any = None,
        learning_rate: Any = 1.0,
        regularizer: Any = None,
        trainable: bool = True,
        *,
        need_clip: bool = True,
    ) -> None:
        self.name, self.initializer, self.learning_rate = name, initializer, learning_rate
        self.regularizer, self.trainable, self.need_clip = regularizer, trainable, need_clip


class Parameter(Tensor, hz.nn.Parameter):
    name = ""
    persistable = need_clip = True
    regularizer = None
    optimize_attr: dict[str, float]

    @property
    def trainable(self) -> Any:
        return self.requires_grad

    @trainable.setter
    def trainable(self, trainable: Any) -> None:
        self.requires_grad = trainable

    def __deepcopy__(self, memo: Any) -> Parameter:
        """A copy has a name of its own, since an optimiser's state is saved by name."""
        twin = memo[id(self)] = copy.copy(self)
        vars(twin).update(copy.deepcopy(vars(self), memo))
        twin.name += _names.generate("_deepcopy")
        return twin

    def __repr__(self) -> str:
        return f"Parameter containing:\n{Tensor.__repr__(self)}"


# Paddle's global scope: programs that use one name share that parameter.
scope: weakref.WeakValueDictionary[str, Parameter] = weakref.WeakValueDictionary()


def _as_attr(attr: Any) -> Any:
    if attr is None or attr is True:
        return ParamAttr()
    if isinstance(attr, str):
        return ParamAttr(attr)
    if callable(attr):
        return ParamAttr(initializer=attr)
    if not isinstance(attr, ParamAttr):
        raise DTypeError(f"An attr is a ParamAttr, an initialiser, a name or a bool, not {attr!r}.")
    return attr


def make_parameter(
    owner: Any, shape: Any, attr: Any, dtype: Any, is_bias: Any, initializer: Any
) -> Any:
    """None where `attr` is False."""
    from hybridize.compat.paddle.nn import initializer as initializers

    if attr is False:
        return None
    attr, is_shared = _as_attr(attr), in_static_mode()
    name = attr.name or _names.generate(f"{owner}.{'b' if is_bias else 'w'}")
    with eagerly():
        value = blank(tuple(shape), dtype or get_default_dtype(), _name_of(None))
        if is_shared and name in scope and scope[name].type == value.type:
            variables.note_created(scope[name])
            return scope[name]
        parameter = Parameter(value, attr.trainable and value.dtype.kind == "f")
        default = initializers.Constant() if is_bias else initializers.XavierUniform()
        (attr.initializer or initializer or default)(parameter)
    vars(parameter).update(name=name, regularizer=attr.regularizer, need_clip=attr.need_clip)
    parameter.optimize_attr = {"learning_rate": attr.learning_rate}
    if is_shared:
        scope[name] = parameter
    return parameter


def convert_parameters(model: hz.nn.Module) -> None:
    """Give a loaded model Paddle's parameters, named by their keys."""
    made = {}
    for name, old in model.named_parameters():
        made[old] = Parameter(old, old.requires_grad)
        made[old].name = name
    for module in model.modules():
        vars(module).update({key: made[old] for key, old in module._members(hz.nn.Parameter)})


def create_parameter(
    shape: Any,
    dtype: Any,
    name: str | None = None,
    attr: Any = None,
    is_bias: bool = False,
    default_initializer: Any = None,
) -> Any:
    owner = _names.generate("create_parameter")
    return make_parameter(owner, shape, attr or name, dtype, is_bias, default_initializer)


check_arguments(globals())
