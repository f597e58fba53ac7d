"""Which writes to a model's attributes a file can do without."""

import copy

import numpy as np
import pytest

import hybridize as hz
from hybridize import nn

FREE = [hz.InputSpec((None,))]


class Model(nn.Module):
    def __init__(self, step):
        super().__init__()
        self.step = step
        self.table, self.size, self.lazy, self.count = hz.arange(4.0), 4, None, 0
        self.total, self.cache, self.is_first = hz.zeros(4), {"table": hz.arange(4.0)}, True
        self.register_buffer("cos", hz.arange(4.0).cos(), persistent=False)

    def forward(self, x):
        return self.step(self, x, x.shape[0])


def scratch(self, x, n):
    self.size, self.attention = n, x.softmax(dim=-1)
    self.cache["last"] = x
    return self.attention * self.size


def scratch_in_branches_and_loops(self, x, n):
    if x.sum() > 3:
        self.size = 2
    else:
        self.size = 3
    for item in x:
        self.last = item * self.size
        x = x + self.last
    return x


def grows(self, x, n):
    if n > self.table.shape[0]:
        self.table = hz.arange(n).float()
    return x + self.table[:n]


def grows_with_its_size(self, x, n):
    if n > self.size:
        self.size = n
        self.register_buffer("cos", hz.arange(n).float().cos(), persistent=False)
    return x + self.cos[:n]


def doubles(self, x, n):
    if n > self.size:
        while n > self.size:
            self.size *= 2
        self.table = hz.arange(self.size).float()
    return x + self.table[:n]


def extends(self, x, n):
    if n > len(self.table):
        self.table = hz.concat([self.table, hz.arange(len(self.table), n).float()])
    return x + self.table[:n]


def grows_from_none(self, x, n):
    if self.lazy is None or n > len(self.lazy[0]):
        steps = hz.arange(n).float()
        self.lazy = steps.cos(), steps.sin()
    return x * self.lazy[0][:n] + self.lazy[1][:n]


def grows_in_a_dict(self, x, n):
    if n > len(self.cache["table"]):
        self.cache["table"] = hz.arange(n).float()
    return x + self.cache["table"][:n]


@pytest.mark.parametrize(
    ("step", "spec"),
    [
        *(
            (step, FREE)
            for step in (scratch, scratch_in_branches_and_loops, grows, doubles, extends)
        ),
        *((step, FREE) for step in (grows_with_its_size, grows_from_none, grows_in_a_dict)),
        (grows_with_its_size, [hz.InputSpec((7,))]),
    ],
)
def test_scratch_attributes_and_tables_are_saved(step, spec, tmp_path):
    model = Model(step)
    before = dict(vars(model))
    hz.save(model, tmp_path / "m.hz", spec)
    assert all(value is before[name] for name, value in vars(model).items())
    loaded = hz.load(tmp_path / "m.hz")
    for length in (7, 2, 9) if spec is FREE else (7, 7):
        x = hz.arange(length) / 4
        np.testing.assert_allclose(loaded(x), copy.deepcopy(model)(x), rtol=1e-5, atol=1e-6)


def counts_long_inputs(self, x, n):
    if n > 4:
        self.count += 1
    return x * self.count


def counts_beside_a_table(self, x, n):
    self.count += n
    return grows_from_none(self, x, n) + self.count


def counts_in_a_tensor(self, x, n):
    self.total = self.total + 1
    return x * self.total[0]


def counts_in_a_lazy_tensor(self, x, n):
    if self.lazy is None:
        self.lazy = hz.zeros(n)
    self.lazy += 1
    return x * self.lazy


def counts_by_length(self, x, n):
    self.table = hz.concat([self.table, hz.ones(n)])
    return x * len(self.table)


def remembers_inputs(self, x, n):
    if n > len(self.table):
        self.table = x * 1
    return x + self.table[:n]


def writes_on_some_paths(self, x, n):
    if x.sum() > 0:
        self.size = n
    return x * self.size


def grows_by_data(self, x, n):
    if x.sum() > 0:
        self.table = hz.ones(n)
    return x * self.table.sum()


def differs_at_first(self, x, n):
    was_first, self.is_first = self.is_first, False
    return x * was_first


@pytest.mark.parametrize(
    "step",
    [
        counts_long_inputs, counts_beside_a_table, counts_in_a_tensor, counts_in_a_lazy_tensor,
        counts_by_length, remembers_inputs, writes_on_some_paths, grows_by_data, differs_at_first,
    ],
)  # fmt: skip
def test_state_that_a_later_call_would_see_is_refused(step, tmp_path):
    with pytest.raises(hz.CaptureError, match="as it runs"):
        hz.save(Model(step), tmp_path / "m.hz", FREE)


def test_an_attribute_that_another_entry_point_reads_is_refused(tmp_path):
    model = Model(None)

    def encode(x):
        model.total = x * 2
        return x

    entries = {"encode": encode, "decode": lambda x: x * model.total.sum()}
    with pytest.raises(hz.CaptureError, match="another entry point"):
        hz.save(entries, tmp_path / "m.hz", {"encode": FREE, "decode": FREE})
