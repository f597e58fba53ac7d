"""The table that `Block.summary` prints."""

from __future__ import annotations

from typing import Any

from hybridize._trees import leaves
from hybridize.compat.mxnet._array import NDArray


def _shapes(value: Any) -> str:
    return ", ".join(str(array.shape) for array in leaves(value, NDArray))


def print_summary(net: Any, inputs: Any) -> None:
    rows = [("Layer (type)", "Output Shape", "Param #"), ("Input", _shapes(inputs), "0")]

    def note(block: Any, _: Any, outputs: Any) -> None:
        count = sum(parameter.data().size for parameter in block._reg_params.values())
        rows.append((f"{type(block).__name__}-{len(rows) - 1}", _shapes(outputs), str(count)))

    blocks = {id(block): block for _, block in net.named_modules()}
    hooks = [block.register_forward_hook(note) for block in blocks.values()]
    try:
        net(*inputs)
    finally:
        for hook in hooks:
            hook.detach()
    for layer, shapes, count in rows:
        print(f"{layer:>20}  {shapes:>42} {count:>15}")
    sizes = [(p.data().size, p.grad_req) for p in net.collect_params().values() if p._data]
    print(f"Total params: {sum(size for size, _ in sizes)}")
    print(f"Trainable params: {sum(size for size, request in sizes if request != 'null')}")
