"""`paddle.amp`. On a CPU, Paddle too turns mixed precision and the scaling of losses off."""

from __future__ import annotations

from contextlib import nullcontext
from typing import Any

from hybridize.compat._common import only, publish


def auto_cast(
    enable: bool = True,
    custom_white_list: Any = None,
    custom_black_list: Any = None,
    level: str = "O1",
    dtype: str = "float16",
    use_promote: bool = True,
) -> Any:
    return nullcontext()


def decorate(models: Any, optimizers: Any = None, level: str = "O1", **storage: Any) -> Any:
    """The level "O2" would store the weights in 16 bits."""
    only("amp.decorate", "level", level, "O1")
    return models if optimizers is None else (models, optimizers)


def is_float16_supported(device: Any = None) -> bool:
    return False


is_bfloat16_supported = is_float16_supported


class GradScaler:
    def __init__(self, *scaling: Any, **named_scaling: Any) -> None:
        pass

    def is_enable(self) -> bool:
        return False

    def scale(self, var: Any) -> Any:
        return var

    def unscale_(self, optimizer: Any) -> None:
        pass

    def step(self, optimizer: Any) -> None:
        optimizer.step()

    def minimize(self, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        return optimizer.minimize(*args, **kwargs)

    def update(self) -> None:
        pass

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state_dict: Any) -> None:
        pass


__getattr__, __dir__ = publish(globals())
