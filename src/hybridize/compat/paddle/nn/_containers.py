"""The layers that hold other layers, or parameters."""

from __future__ import annotations

from typing import Any

import hybridize as hz
from hybridize.compat._common import check_arguments
from hybridize.compat.paddle.nn._layer import Layer


class _Listed(Layer):
    def _items(self) -> Any:
        return [layer for _, layer in self._members(hz.nn.Module)]

    def _refill(self, layers: Any) -> None:
        for name, _ in self._members(hz.nn.Module):
            delattr(self, name)
        for index, layer in enumerate(layers):
            self.add_sublayer(str(index), layer)

    def __len__(self) -> int:
        return len(self._items())

    def __iter__(self) -> Any:
        return iter(self._items())

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            return getattr(self, key)
        found = self._items()[key]
        if not isinstance(key, slice):
            return found
        return Sequential(*found) if isinstance(self, Sequential) else LayerList(found)

    def __setitem__(self, key: Any, layer: Any) -> None:
        setattr(self, key if isinstance(key, str) else list(self._sub_layers)[key], layer)

    def __delitem__(self, key: Any) -> None:
        layers = self._items()
        del layers[key]
        self._refill(layers)

    def append(self, sublayer: Any) -> Any:
        self.add_sublayer(str(len(self)), sublayer)
        return self

    def extend(self, sublayers: Any) -> Any:
        for layer in sublayers:
            self.append(layer)
        return self

    def insert(self, index: Any, sublayer: Any) -> None:
        layers = self._items()
        layers.insert(index, sublayer)
        self._refill(layers)


class Sequential(_Listed):
    def __init__(self, *layers: Any) -> None:
        given = layers[0].items() if layers and isinstance(layers[0], dict) else layers
        for index, item in enumerate(given):
            self.add_sublayer(*(item if isinstance(item, tuple | list) else (str(index), item)))

    def forward(self, input: Any) -> Any:
        for layer in self._items():
            input = layer(input)
        return input


class LayerList(_Listed):
    def __init__(self, sublayers: Any = None) -> None:
        self.extend(sublayers or ())


class LayerDict(Layer):
    def __init__(self, sublayers: Any = None) -> None:
        self.update(sublayers or {})

    def update(self, sublayers: Any) -> None:
        for key, layer in dict(sublayers).items():
            self[key] = layer

    def __setitem__(self, key: Any, layer: Any) -> None:
        vars(self)[key] = layer

    def __getitem__(self, key: Any) -> Any:
        return self._sub_layers[key]

    def __delitem__(self, key: Any) -> None:
        del vars(self)[key]

    def pop(self, key: Any) -> Any:
        layer = self[key]
        del self[key]
        return layer

    def clear(self) -> None:
        for key in list(self):
            del self[key]

    def __contains__(self, key: Any) -> bool:
        return key in self._sub_layers

    def __len__(self) -> int:
        return len(self._sub_layers)

    def __iter__(self) -> Any:
        return iter(self._sub_layers)

    def keys(self) -> Any:
        return self._sub_layers.keys()

    def values(self) -> Any:
        return self._sub_layers.values()

    def items(self) -> Any:
        return self._sub_layers.items()


class ParameterList(Layer):
    def __init__(self, parameters: Any = None) -> None:
        for parameter in parameters or ():
            self.append(parameter)

    def append(self, parameter: Any) -> Any:
        self.add_parameter(str(len(self)), parameter)
        return self

    def __len__(self) -> int:
        return len(self._parameters)

    def __iter__(self) -> Any:
        return iter(self._parameters.values())

    def __getitem__(self, index: Any) -> Any:
        return list(self)[index]

    def __setitem__(self, index: int, parameter: Any) -> None:
        self.add_parameter(list(self._parameters)[index], parameter)


check_arguments(globals())
