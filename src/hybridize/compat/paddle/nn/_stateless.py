"""The layers without parameters. Each holds the settings of one function."""

from __future__ import annotations

import inspect
from typing import Any

from hybridize._errors import DTypeError
from hybridize.compat._common import offer, unknown_argument
from hybridize.compat.paddle import _shaping
from hybridize.compat.paddle.nn import functional as F
from hybridize.compat.paddle.nn._layer import Layer


class _Function(Layer):
    _signature: inspect.Signature
    _function: Any
    _trains: bool

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._name = kwargs.pop("name", None)
        for key in kwargs:
            if key not in self._signature.parameters:
                raise unknown_argument(type(self).__name__, key, self._signature.parameters)
        try:
            bound = self._signature.bind(*args, **kwargs)
        except TypeError as error:
            raise DTypeError(f"{type(self).__name__}{self._signature}: {error}.") from None
        bound.apply_defaults()
        self._shown = tuple(bound.arguments)
        vars(self).update(bound.arguments)

    def __getattr__(self, name: str) -> Any:
        """Paddle keeps many settings under a private name, which libraries read."""
        if name.startswith("_") and name[1:] in vars(self).get("_shown", ()):
            return getattr(self, name[1:])
        return super().__getattr__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        is_setting = name.startswith("_") and name[1:] in vars(self).get("_shown", ())
        super().__setattr__(name[1:] if is_setting else name, value)

    def _call(self, *inputs: Any) -> Any:
        settings = {key: getattr(self, key) for key in self._shown}
        if self._trains:
            settings["training"] = self.training
        return self._function(*inputs, **settings)


class _Unary(_Function):
    def forward(self, x: Any) -> Any:
        return self._call(x)


class _Loss(_Function):
    def forward(self, input: Any, label: Any) -> Any:
        return self._call(input, label)


def _layer(name: Any, function: Any, base: Any) -> Any:
    parameters = list(inspect.signature(function).parameters.values())[2 if base is _Loss else 1 :]
    settings = [
        p.replace(annotation=p.empty) for p in parameters if p.name not in ("training", "name")
    ]
    members = {
        "__doc__": f"`{function.__name__}` as a layer.",
        "__module__": __name__,
        "_signature": inspect.Signature(settings),
        "_function": staticmethod(function),
        "_trains": any(p.name == "training" for p in parameters),
    }
    return type(name, (base,), members)


_LAYERS = """ReLU ReLU6 Sigmoid Tanh Silu Swish Mish Hardswish Hardsigmoid Hardtanh Hardshrink
Softshrink Softsign Softplus Tanhshrink SELU ELU CELU GELU GLU LeakyReLU LogSigmoid Softmax
LogSoftmax Dropout Dropout2D MaxPool1D MaxPool2D AvgPool1D AvgPool2D AdaptiveAvgPool1D
AdaptiveAvgPool2D AdaptiveMaxPool1D AdaptiveMaxPool2D LocalResponseNorm PixelShuffle Upsample
PixelUnshuffle Unfold Dropout3D MaxPool3D AvgPool3D AdaptiveAvgPool3D ChannelShuffle Maxout
ThresholdedReLU"""
_LOSSES = {
    "CrossEntropyLoss": F.cross_entropy,
    "NLLLoss": F.nll_loss,
    "MSELoss": F.mse_loss,
    "L1Loss": F.l1_loss,
    "SmoothL1Loss": F.smooth_l1_loss,
    "BCELoss": F.binary_cross_entropy,
    "BCEWithLogitsLoss": F.binary_cross_entropy_with_logits,
    "KLDivLoss": F.kl_div,
    "CosineSimilarity": F.cosine_similarity,
    "PairwiseDistance": F.pairwise_distance,
}
_functions = {name.replace("_", ""): getattr(F, name) for name in F.__all__}
for _name in _LAYERS.split():
    globals()[_name] = _layer(_name, _functions[_name.lower()], _Unary)
for _name, _function in _LOSSES.items():
    globals()[_name] = _layer(_name, _function, _Loss)


class Identity(Layer):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def forward(self, input: Any) -> Any:
        return input


class Flatten(Layer):
    def __init__(self, start_axis: int = 1, stop_axis: int = -1) -> None:
        self.start_axis, self.stop_axis = start_axis, stop_axis

    def forward(self, input: Any) -> Any:
        return _shaping.flatten(input, self.start_axis, self.stop_axis)


class Pad2D(Layer):
    _layout = "NCHW"

    def __init__(
        self,
        padding: Any,
        mode: str = "constant",
        value: float = 0.0,
        data_format: str | None = None,
        name: str | None = None,
    ) -> None:
        widths = [padding] * 2 * (len(self._layout) - 2) if isinstance(padding, int) else padding
        self._settings = (widths, mode, value, data_format or self._layout)

    def forward(self, x: Any) -> Any:
        return F.pad(x, *self._settings)


class Pad1D(Pad2D):
    _layout = "NCL"


class Pad3D(Pad2D):
    _layout = "NCDHW"


class ZeroPad2D(Pad2D):
    def __init__(self, padding: Any, data_format: str = "NCHW", name: str | None = None) -> None:
        super().__init__(padding, data_format=data_format)


class UpsamplingNearest2D(Layer):
    _mode = "nearest"

    def __init__(
        self,
        size: Any = None,
        scale_factor: Any = None,
        data_format: str = "NCHW",
        name: Any = None,
    ) -> None:
        self.size, self.scale_factor, self.data_format = size, scale_factor, data_format

    def forward(self, x: Any) -> Any:
        settings = (self.size, self.scale_factor, self._mode, self._mode == "bilinear")
        return F.interpolate(x, *settings, data_format=self.data_format)


class UpsamplingBilinear2D(UpsamplingNearest2D):
    _mode = "bilinear"


offer(globals())
