"""Convolutions, pooling and padding."""

from __future__ import annotations

from typing import Any

from hybridize._errors import ArgumentError
from hybridize.compat._common import defined_in
from hybridize.compat.mxnet.gluon.block import HybridBlock
from hybridize.compat.mxnet.gluon.nn._basic import _activation, _weight


def _each(value: Any, rank: int) -> tuple[int, ...]:
    values = tuple(value) if isinstance(value, (tuple, list)) else (value,) * rank
    if len(values) != rank:
        raise ArgumentError(f"A {rank}-D layer takes one number or {rank}, not {value!r}.")
    return values


class _Convolution(HybridBlock):
    _layout: str
    _op_name = "Convolution"

    def __init__(
        self,
        channels: int,
        kernel_size: Any,
        strides: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        layout: str | None = None,
        activation: str | None = None,
        use_bias: bool = True,
        weight_initializer: Any = None,
        bias_initializer: Any = "zeros",
        in_channels: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        layout, rank = layout or self._layout, len(self._layout) - 2
        kernel = _each(kernel_size, rank)
        self._channels, self._in_channels = channels, in_channels
        self._kwargs = {
            "kernel": kernel,
            "stride": _each(strides, rank),
            "pad": _each(padding, rank),
            "dilate": _each(dilation, rank),
            "num_filter": channels,
            "num_group": groups,
            "no_bias": not use_bias,
            "layout": layout,
        }
        if self._op_name == "Deconvolution":
            shape = (in_channels, channels // groups, *kernel)
        elif layout.endswith("C"):
            shape = (channels, *kernel, in_channels // groups)
        else:
            shape = (channels, in_channels // groups, *kernel)
        self.weight = _weight(self, "weight", shape, weight_initializer)
        self.bias = _weight(self, "bias", (channels,), bias_initializer) if use_bias else None
        self.act = _activation(self, activation)

    def _alias(self) -> str:
        return "conv"

    def hybrid_forward(self, F: Any, x: Any, weight: Any, bias: Any = None) -> Any:
        y = getattr(F, self._op_name)(x, weight, bias, name="fwd", **self._kwargs)
        return y if self.act is None else self.act(y)


class _Transposed(_Convolution):
    _op_name = "Deconvolution"

    def __init__(
        self,
        channels: int,
        kernel_size: Any,
        strides: Any = 1,
        padding: Any = 0,
        output_padding: Any = 0,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        super().__init__(channels, kernel_size, strides, padding, *args, **kwargs)
        self._kwargs["adj"] = _each(output_padding, len(self._layout) - 2)


class _Pooling(HybridBlock):
    _layout: str
    _kwargs: dict[str, Any]

    def _alias(self) -> str:
        return "pool"

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.Pooling(x, name="fwd", **self._kwargs)


class _MaxPool(_Pooling):
    def __init__(
        self,
        pool_size: Any = 2,
        strides: Any = None,
        padding: Any = 0,
        layout: str | None = None,
        ceil_mode: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        rank = len(self._layout) - 2
        self._kwargs = {
            "kernel": _each(pool_size, rank),
            "stride": _each(pool_size if strides is None else strides, rank),
            "pad": _each(padding, rank),
            "layout": layout or self._layout,
            "pooling_convention": "full" if ceil_mode else "valid",
        }


class _AvgPool(_MaxPool):
    def __init__(
        self,
        pool_size: Any = 2,
        strides: Any = None,
        padding: Any = 0,
        *,
        ceil_mode: bool = False,
        layout: str | None = None,
        count_include_pad: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(pool_size, strides, padding, layout, ceil_mode, **kwargs)
        self._kwargs.update(pool_type="avg", count_include_pad=count_include_pad)


class _GlobalPool(_Pooling):
    _pool_type: str

    def __init__(self, layout: str | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._kwargs = {
            "kernel": (1,) * (len(self._layout) - 2),
            "global_pool": True,
            "pool_type": self._pool_type,
            "layout": layout or self._layout,
        }


def _add_layer(name: str, base: type, layout: str, **settings: str) -> None:
    globals()[name] = type(name, (base,), {"__module__": __name__, "_layout": layout, **settings})


for _rank, _layout in {"1D": "NCW", "2D": "NCHW", "3D": "NCDHW"}.items():
    _add_layer(f"Conv{_rank}", _Convolution, _layout)
    _add_layer(f"MaxPool{_rank}", _MaxPool, _layout)
    _add_layer(f"AvgPool{_rank}", _AvgPool, _layout)
    _add_layer(f"GlobalMaxPool{_rank}", _GlobalPool, _layout, _pool_type="max")
    _add_layer(f"GlobalAvgPool{_rank}", _GlobalPool, _layout, _pool_type="avg")
    _add_layer(f"Conv{_rank}Transpose", _Transposed, _layout)


class ReflectionPad2D(HybridBlock):
    def __init__(self, padding: Any = 0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._padding = (0, 0, 0, 0, *[padding] * 4) if isinstance(padding, int) else tuple(padding)

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.pad(x, mode="reflect", pad_width=self._padding)


__all__ = defined_in(globals())
