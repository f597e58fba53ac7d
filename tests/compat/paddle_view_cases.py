"""Writes to tensors that may share their memory. Each function takes a `(2, 3, 4)` tensor.

`python paddle_view_cases.py OUT.npz` writes the results. paddle_views.npz is from Paddle 3.3.1.
"""

import sys

import numpy as np
import paddle


def written(view):
    """A case that writes to `view(base)`, and then to the base."""

    def case(x):
        base = x + 0
        part = view(base)
        part.add_(paddle.full_like(part, 100))
        after_one_write = base + 0
        base[1] = -5.0
        return after_one_write, part + 0

    return case


def through_two_views(x):
    base = x + 0
    flat = base.reshape([-1])
    base[0][1] = 7.0
    flat[-1] = 9.0
    return base + 0, flat + 0


def row_by_row(x):
    base = x + 0
    for index in range(2):
        base[index].scale_(index + 2.0)
    return base


def after_a_change_of_shape(x):
    base = x + 0
    row = base[0]
    base.unsqueeze_(0)
    row.fill_(3.0)
    row.unsqueeze_(0)
    base[0, 0, 1] = 4.0
    return base + 0, row + 0


def through_data(x):
    base = x + 0
    base.data.scale_(2.0)
    base.data[0] = 1.0
    return base


VIEWS = {
    "reshape": lambda x: x.reshape([4, 6]),
    "view": lambda x: x.view([4, 6]),
    "flatten": lambda x: x.flatten(1),
    "unsqueeze": lambda x: x.unsqueeze([0, 2]),
    "squeeze": lambda x: x[:1].squeeze(0),
    "idle squeeze": lambda x: x.squeeze(0),
    "transpose": lambda x: x.transpose([2, 0, 1]),
    "T": lambda x: x.T,
    "mT": lambda x: x.mT,
    "t": lambda x: x[1].t(),
    "moveaxis": lambda x: x.moveaxis(0, 2),
    "item": lambda x: x[1, 2, 3],
    "steps": lambda x: x[:, 1:, ::2],
    "list index": lambda x: x[[1, 0]],
    "tensor index": lambda x: x[paddle.to_tensor([1])],
    "scalar tensor index": lambda x: x[paddle.to_tensor(1)],
    "slice": lambda x: x.slice([1], [0], [2]),
    "strided_slice": lambda x: x.strided_slice([2], [0], [4], [2]),
    "narrow": lambda x: x.narrow(1, 1, 2),
    "unbind": lambda x: x.unbind(1)[2],
    "unstack": lambda x: x.unstack(1)[2],
    "split": lambda x: x.split(2, 2)[1],
    "chunk": lambda x: x.chunk(2, 2)[1],
    "diagonal": lambda x: x.diagonal(0, 1, 2),
    "unflatten": lambda x: x.unflatten(2, [2, 2]),
    "unfold": lambda x: x.unfold(2, 2, 2),
    "ravel": lambda x: x.ravel(),
    "view_as": lambda x: x.view_as(x[0].tile([2, 1])),
    "merged after a transpose": lambda x: x.transpose([2, 1, 0]).reshape([-1]),
    "split after a transpose": lambda x: x.transpose([2, 1, 0]).reshape([2, 2, 3, 2]),
    "flattened after a transpose": lambda x: x.transpose([2, 0, 1]).flatten(1),
    "flattened after a slice": lambda x: x[:, 1:].flatten(),
    "detach": lambda x: x.detach(),
    "contiguous": lambda x: x.contiguous(),
    "made contiguous": lambda x: x.T.contiguous(),
    "cpu": lambda x: x.cpu(),
    "cast": lambda x: x.cast("float32"),
    "to": lambda x: x.to("float32"),
    "flip": lambda x: x.flip([0]),
    "expand": lambda x: x.expand([1, 2, 3, 4]),
    "clone": lambda x: x.clone(),
}
CASES = {name: written(view) for name, view in VIEWS.items()}
CASES |= {
    case.__name__: case
    for case in (through_two_views, row_by_row, after_a_change_of_shape, through_data)
}


def result(case):
    found = case(paddle.arange(24, dtype="float32").reshape([2, 3, 4]) + 0)
    return np.concatenate([tensor.numpy().ravel() for tensor in found])


if __name__ == "__main__":
    np.savez_compressed(sys.argv[1], **{name: result(case) for name, case in CASES.items()})
