"""Arrays in MXNet's own `.params` format."""

from __future__ import annotations

import struct
from typing import Any

from hybridize._errors import DTypeError
from hybridize._files import atomic_write
from hybridize._formats.mxnet.params import _FILE, _V2, _V3, DTYPES, read_stored
from hybridize._formats.operators.storage import widened
from hybridize._formats.untrusted_files import as_path
from hybridize._ops.tensor import wrap
from hybridize.compat._common import check_arguments, listed
from hybridize.compat.mxnet._array import NDArray

_CODES = {name: code for code, name in DTYPES.items()}


def _packed(item: Any) -> bytes:
    if not isinstance(item, NDArray):
        raise DTypeError(f"Only NDArrays can be saved, not a {type(item).__name__}.")
    array = item.tensor.numpy()
    version = _V3 if item._is_numpy else _V2
    # The version, dense storage, the shape, device cpu(0) and the dtype.
    layout = f"<Iii{array.ndim}qiii"
    head = struct.pack(layout, version, 0, array.ndim, *array.shape, 1, 0, _CODES[array.dtype.name])
    return head + array.tobytes()


def save(fname: Any, data: Any) -> None:
    """Write an array, a list or a dict of them. MXNet itself can read the file."""
    names, arrays = (
        (list(data), list(data.values())) if isinstance(data, dict) else ([], listed(data))
    )
    with atomic_write(as_path(fname)) as temporary, temporary.open("wb") as file:
        file.write(struct.pack("<QQQ", _FILE, 0, len(arrays)))
        file.writelines(map(_packed, arrays))
        file.write(struct.pack("<Q", len(names)))
        file.writelines(struct.pack("<Q", len(name.encode())) + name.encode() for name in names)


def load(fname: Any) -> Any:
    stored = {name: NDArray(wrap(widened(x))) for name, x in read_stored(as_path(fname)).items()}
    is_list = list(stored) == [str(index) for index in range(len(stored))]
    return list(stored.values()) if is_list else stored


check_arguments(globals())
