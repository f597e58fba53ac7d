"""The update of one parameter by each optimiser, as one elementwise op.

An op's attributes choose the formula. Its numbers are operands, so changing them compiles nothing.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from hybridize._autodiff.grad_attribute import GradAttributeTrace
from hybridize._autodiff.grads import Gradient, if_reached
from hybridize._ir import TensorType, dtypes
from hybridize._ops import creation, dispatch
from hybridize._ops.elementwise import astype, maximum, sqrt, where
from hybridize._ops.gathering import Scatter, Take
from hybridize._ops.mode import mode
from hybridize._ops.op import Array, Composite
from hybridize._ops.tensor import Tensor

# Above this, one fused pass repays its compilation: NumPy makes a dozen passes over memory.
_KERNEL_SIZE = 1 << 14

Buffers = dict[str, Tensor]


@dataclass(frozen=True)
class Rule(Composite):
    """`(parameter, gradient, *buffers, decay, *factors) -> (parameter, *buffers)`."""

    decays: bool
    maximize: bool

    @property
    def buffers(self) -> tuple[str, ...]:
        """The state that has the parameter's shape."""
        raise NotImplementedError

    def factors(self, step: Any, *settings: Any) -> Sequence[Any]:
        """The 0-d operands at a step (the first is 1), worked out once and in float64."""
        raise NotImplementedError

    def formula(self, parameter: Tensor, grad: Tensor, state: Buffers, *factors: Any) -> Tensor:
        """The new parameter. New buffers replace the old ones in `state`."""
        raise NotImplementedError

    def switches(self, *settings: Any) -> dict[str, tuple[Any, bool]]:
        """The settings that chose this formula, each with whether it is taken not to be zero."""
        return {"weight_decay": (settings[1], self.decays)}

    def decayed(self, parameter: Tensor, grad: Tensor, decay: Tensor) -> tuple[Tensor, Tensor]:
        return parameter, grad + decay * parameter

    def infer(self, parameter: TensorType, *others: TensorType) -> tuple[TensorType, ...]:
        return (parameter,) * (1 + len(self.buffers))

    def wants_kernel(self, parameter: Array, *others: Array) -> bool:
        return parameter.size > _KERNEL_SIZE

    def decompose(self, parameter: Tensor, grad: Tensor, *others: Tensor) -> tuple[Tensor, ...]:
        state = dict(zip(self.buffers, others, strict=False))
        decay, *factors = others[len(state) :]
        grad = -grad if self.maximize else grad
        if self.decays:
            parameter, grad = self.decayed(parameter, grad, decay)
        return self.formula(parameter, grad, state, *factors), *state.values()

    def update(
        self, parameter: Tensor, grad: Gradient, state: Sequence[Tensor], settings: Sequence[Any]
    ) -> None:
        """Change a parameter and its state: the step count, then the buffers, or nothing at all."""
        step = state[0] + 1 if state else None
        count = None if step is None else astype(step, dtypes.float64)
        factors = [_operand(factor, parameter) for factor in self.factors(count, *settings)]
        results = dispatch.apply_all(self, [parameter, grad.value, *state[1:], *factors])
        if step is not None:
            results.insert(1, step)
        for cell, new in zip([parameter, *state], results, strict=True):
            cell._assign(if_reached(grad.reached, new, cell))


def _operand(factor: Any, parameter: Tensor) -> Tensor:
    if isinstance(factor, Tensor):
        return astype(factor, parameter.dtype)
    return creation.number(factor, parameter.dtype)


@dataclass(frozen=True)
class SGDRule(Rule):
    name = "sgd_update"
    has_momentum: bool
    nesterov: bool

    @property
    def buffers(self) -> tuple[str, ...]:
        return ("momentum_buffer",) if self.has_momentum else ()

    def switches(self, *settings: Any) -> dict[str, tuple[Any, bool]]:
        return super().switches(*settings) | {"momentum": (settings[2], self.has_momentum)}

    def factors(self, step: Any, *settings: Any) -> Sequence[Any]:
        lr, decay, momentum, dampening = settings
        if not self.has_momentum:
            return decay, lr
        # The first gradient fills the buffer undamped.
        share = where(step > 1, creation.as_tensor(1 - dampening, dtypes.float64), 1)
        return decay, lr, momentum, share

    def update(
        self, parameter: Tensor, grad: Gradient, state: Sequence[Tensor], settings: Sequence[Any]
    ) -> None:
        """Without momentum or decay, a step changes only the rows that have a gradient."""
        trace = mode.trace
        is_plain = not (state or self.decays) and isinstance(trace, GradAttributeTrace)
        rows = trace.gradient_rows(grad.value) if is_plain else None  # type: ignore[union-attr]
        if rows is None:
            return super().update(parameter, grad, state, settings)
        indices, sums = rows.summed()
        part = dispatch.apply(Take(0), parameter, indices)
        super().update(part, Gradient(sums, grad.reached), state, settings)
        parameter._assign(dispatch.apply(Scatter(0, accumulate=False), parameter, indices, part))

    def formula(self, parameter: Tensor, grad: Tensor, state: Buffers, *factors: Any) -> Tensor:
        if self.has_momentum:
            momentum, share = factors[1:]
            velocity = state["momentum_buffer"] = momentum * state["momentum_buffer"] + share * grad
            grad = grad + momentum * velocity if self.nesterov else velocity
        return parameter - factors[0] * grad


@dataclass(frozen=True)
class AdamRule(Rule):
    name = "adam_update"
    amsgrad: bool
    decoupled: bool

    @property
    def buffers(self) -> tuple[str, ...]:
        return ("exp_avg", "exp_avg_sq") + ("max_exp_avg_sq",) * self.amsgrad

    def factors(self, step: Any, *settings: Any) -> Sequence[Any]:
        lr, decay, eps, beta1, beta2 = settings
        decay = 1 - lr * decay if self.decoupled else decay
        rate, correction = lr / (1 - beta1**step), 1 / sqrt(1 - beta2**step)
        return decay, rate, correction, eps, 1 - beta1, beta2, 1 - beta2

    def decayed(self, parameter: Tensor, grad: Tensor, decay: Tensor) -> tuple[Tensor, Tensor]:
        if self.decoupled:
            return parameter * decay, grad
        return super().decayed(parameter, grad, decay)

    def formula(self, parameter: Tensor, grad: Tensor, state: Buffers, *factors: Any) -> Tensor:
        rate, correction, eps, share1, beta2, share2 = factors
        mean = state["exp_avg"] = state["exp_avg"] + share1 * (grad - state["exp_avg"])
        square = state["exp_avg_sq"] = beta2 * state["exp_avg_sq"] + share2 * grad * grad
        if self.amsgrad:
            square = state["max_exp_avg_sq"] = maximum(state["max_exp_avg_sq"], square)
        return parameter - rate * (mean / (sqrt(square) * correction + eps))


@dataclass(frozen=True)
class RMSpropRule(Rule):
    name = "rmsprop_update"
    has_momentum: bool
    centered: bool

    @property
    def buffers(self) -> tuple[str, ...]:
        optional = ("momentum_buffer",) * self.has_momentum + ("grad_avg",) * self.centered
        return ("square_avg", *optional)

    def switches(self, *settings: Any) -> dict[str, tuple[Any, bool]]:
        return super().switches(*settings) | {"momentum": (settings[4], self.has_momentum)}

    def factors(self, step: Any, *settings: Any) -> Sequence[Any]:
        lr, decay, eps, alpha, momentum = settings
        return decay, lr, eps, alpha, 1 - alpha, momentum

    def formula(self, parameter: Tensor, grad: Tensor, state: Buffers, *factors: Any) -> Tensor:
        lr, eps, alpha, share, momentum = factors
        square = state["square_avg"] = alpha * state["square_avg"] + share * grad * grad
        if self.centered:
            mean = state["grad_avg"] = state["grad_avg"] + share * (grad - state["grad_avg"])
            square = square - mean * mean
        change = grad / (sqrt(square) + eps)
        if self.has_momentum:
            change = state["momentum_buffer"] = momentum * state["momentum_buffer"] + change
        return parameter - lr * change


@dataclass(frozen=True)
class AdagradRule(Rule):
    name = "adagrad_update"

    @property
    def buffers(self) -> tuple[str, ...]:
        return ("sum",)

    def factors(self, step: Any, *settings: Any) -> Sequence[Any]:
        lr, decay, eps, lr_decay = settings
        return decay, lr / (1 + (step - 1) * lr_decay), eps

    def formula(self, parameter: Tensor, grad: Tensor, state: Buffers, *factors: Any) -> Tensor:
        rate, eps = factors
        total = state["sum"] = state["sum"] + grad * grad
        return parameter - rate * (grad / (sqrt(total) + eps))
