"""Batches for `Module`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from hybridize.compat._common import only, publish
from hybridize.compat.mxnet import ndarray as nd


class DataDesc(NamedTuple):
    name: str
    shape: tuple[int, ...]


@dataclass
class DataBatch:
    data: Any
    label: Any = None
    pad: int | None = None
    index: Any = None
    provide_data: Any = None
    provide_label: Any = None


def _named(arrays: Any, name: str) -> dict[str, Any]:
    if isinstance(arrays, list | tuple):
        arrays = {
            f"_{index}_{name}" if len(arrays) > 1 else name: x for index, x in enumerate(arrays)
        }
    elif not isinstance(arrays, dict):
        arrays = {} if arrays is None else {name: arrays}
    return {key: nd.array(arrays[key]) for key in sorted(arrays)}  # MXNet's order


class NDArrayIter:
    """With "pad", the last batch is filled from the start, and `pad` says by how many rows."""

    def __init__(
        self,
        data: Any,
        label: Any = None,
        batch_size: int = 1,
        shuffle: bool = False,
        last_batch_handle: str = "pad",
        data_name: str = "data",
        label_name: str = "softmax_label",
    ) -> None:
        only("NDArrayIter", "last_batch_handle", last_batch_handle, "pad", "discard")
        self._parts = _named(data, data_name), _named(label, label_name)
        self.batch_size, self._shuffle, self._pads = batch_size, shuffle, last_batch_handle == "pad"
        self.provide_data, self.provide_label = (
            [DataDesc(name, (batch_size, *x.shape[1:])) for name, x in part.items()]
            for part in self._parts
        )

    def reset(self) -> None:
        """Each loop over the iterator starts from the beginning anyway."""

    def __iter__(self) -> Iterator[DataBatch]:
        count, size = len(next(iter(self._parts[0].values()))), self.batch_size
        order = nd.arange(count, dtype="int64")
        order = nd.shuffle(order) if self._shuffle else order
        for start in range(0, count if self._pads else count - size + 1, size):
            rows = order[nd.arange(start, start + size, dtype="int64") % count]
            data, label = ([x[rows] for x in part.values()] for part in self._parts)
            yield DataBatch(data, label, max(start + size - count, 0))


__getattr__, __dir__ = publish(globals())
