"""What a startup program resets."""

from __future__ import annotations

import weakref

from hybridize._ops.op import Array
from hybridize._ops.tensor import Tensor, array_of, set_array
from hybridize.static._tracing import ProgramTrace


class Startup:
    """The tensors made under a startup program, and the values that running it puts back."""

    # Those whose newest tensors may still be being initialised.
    unsettled: weakref.WeakSet[Startup] = weakref.WeakSet()

    def __init__(self) -> None:
        self._tensors: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()
        self._values: dict[int, Array] = {}
        self._serial = 0
        # If set, only tensors that this trace reads count: the others have nothing to do with it.
        self._readers: dict[int, ProgramTrace] = {}

    def add(self, tensor: Tensor, reader: ProgramTrace | None = None) -> None:
        self._serial += 1
        self._tensors[self._serial] = tensor
        if reader is not None:
            self._readers[self._serial] = reader
            weakref.finalize(tensor, self._readers.pop, self._serial, None)
        weakref.finalize(tensor, self._values.pop, self._serial, None)
        Startup.unsettled.add(self)

    def settle(self) -> None:
        """Take the present values of the newest tensors as their first ones."""
        for key, tensor in self._tensors.items():
            self._values.setdefault(key, array_of(tensor))
        Startup.unsettled.discard(self)

    def reset(self) -> None:
        for key, tensor in list(self._tensors.items()):
            first, reader = self._values[key], self._readers.get(key)
            if reader is not None and tensor not in reader.lifted:
                continue
            if (first.dtype, first.shape) == tensor.type:
                set_array(tensor, first)
            else:  # a lazy layer has taken its size since
                self._values[key] = array_of(tensor)
