"""Views share memory as in PyTorch. A write whose effect a graph cannot know is refused."""

import random

import pytest
import torch
from gradient_agreement import agree_in_gradients
from torch_agreement import agree, without_compiler

import hybridize as hz

SHAPES = [(3, 4, 5), (5, 4, 6)]
WRITERS = []


def inputs(requires_grad=False):
    generator = torch.Generator().manual_seed(0)
    return [[torch.randn(s, generator=generator, requires_grad=requires_grad)] for s in SHAPES]


def writer(function):
    WRITERS.append(function)
    return function


def rows_in_a_loop(x):
    for row in x:
        row /= 2
    return x.sum()


@writer
def rows_by_their_numbers(x):
    for index in range(len(x)):
        x[index] /= 2
        x[index] += x[index - 1]
    return x.sum()


@writer
def after_permute(x):
    y = x.permute(2, 0, 1)
    y[..., :2] = 7
    return y


@writer
def masked_fill_on_a_slice(x):
    part = x[1:, ::2]
    part.masked_fill_(part > 0, -1.0)
    return x + 1


@writer
def read_after_the_base_changed(x):
    column, flat = x[:, 1], x.view(-1)
    before = column + 0
    x += 3
    x[0] = x[1]
    return before, column + 0, flat[2:9] + 0


@writer
def in_branches(x):
    first, second = x[:, :2], x.narrow(1, 2, 2)
    if x.sum() > 0:
        first += second
    else:
        second[0].zero_()
    return first * second


@writer
def in_a_loop_on_data(x):
    corner = x[0, :2]
    while corner.abs().sum() < 100:
        x[0] *= 2
    return corner + 0


@writer
def by_an_index_from_data(x):
    index = x[:, 0, 0].argmax()
    row = x[index]
    index += 1
    row[1:] = 5
    x[:, -1] += row[0]
    return row + 0


@writer
def through_other_views(x):
    x.diagonal(1, 1, 2).mul_(2)
    x.unfold(2, 2, 2)[..., 0] = 1
    x.flatten(1).narrow(1, 2, 5).neg_()
    x.mT.unsqueeze(0)[0, 1].copy_(x[0].T)
    x.unflatten(1, (2, 2)).select(1, 0).add_(1)
    return x * 1


@writer
def index_tensors_copy_but_assign(x):
    x[[0, 2]].zero_()
    x[x > 1] = 1
    x[0, :, [1, 3]] = torch.arange(2.0)
    x[:, torch.tensor([True, False, True, False])] += 2
    return x * 1


@writer
def shapes_in_place(x):
    y = x[0]
    y.unsqueeze_(0).transpose_(0, 2)
    y[1] = 3
    z = x * 2
    z.unsqueeze_(1)
    return y + 0, z


def halves(x):
    first, second = x.chunk(2, dim=1)
    second *= first


# PyTorch has no gradient for a write to one of several views that were made together.
@pytest.mark.parametrize("function", [*WRITERS, rows_in_a_loop, halves])
def test_writes_reach_an_argument(function):
    agree(function, *inputs())


@pytest.mark.parametrize("function", WRITERS)
def test_gradients_pass_through_writes(function):
    agree_in_gradients(
        lambda x: function(x.clone(memory_format=torch.contiguous_format)), *inputs(True)
    )


def test_as_native_code():
    agree(lambda x: (rows_in_a_loop(x), through_other_views(x)), *inputs(), native=True)


def test_a_view_gains_a_gradient_from_a_write_to_its_base():
    def function(x):
        y = torch.zeros(x.shape)
        first, second = y[0], y[:, 0]
        first += x[1]
        return second.clone(), y[0] * 2, second

    agree_in_gradients(function, *inputs(True))


def test_a_write_without_gradients_keeps_the_history():
    def function(x):
        y = x * 2
        row = y[0]
        with torch.no_grad():
            y[:, 1] = 5
        y.detach()[1].add_(1)
        return y * y, row * row

    agree_in_gradients(function, *inputs(True))


def test_a_view_of_a_leaf_cannot_be_written():
    with pytest.raises(RuntimeError, match="leaf Variable"):
        hz.to_static(lambda x: x[0].add_(1))(*inputs(True)[0])


def test_views_of_a_buffer():
    class Recent(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("seen", torch.zeros(3, 4))
            self.register_buffer("count", torch.tensor(0))

        def forward(self, x):
            self.seen[self.count % 3].copy_(x.mean((0, 2)))
            self.seen.T[0] += 1
            self.count += 1
            return self.seen.sum(0)

    agree_in_gradients(Recent(), *inputs(), *inputs())


def write_after_contiguous(x):
    y = x.permute(0, 2, 1).contiguous()
    y[..., :2] = 7
    return y


def write_after_reshape(x):
    y = x[:, :2].reshape(-1)
    y[::2] = 7
    return y


@pytest.mark.parametrize("function", [write_after_contiguous, write_after_reshape])
def test_a_copy_or_a_view_by_the_sizes(function):
    agree_in_gradients(lambda x: function(x * 2), *inputs(True))
    # Whether the caller sees the write depends on the sizes, so each has its own graph.
    calls = [[torch.randn(shape)] for shape in [(3, 4, 5), (1, 1, 5), (1, 4, 5)]]
    agree_in_gradients(function, *calls, captures=3)


def base_read_after_a_possible_copy(x):
    y = x * 2
    y.transpose(0, 1).reshape(-1).zero_()
    return y


def view_on_one_path(x):
    y = x * 2
    row = y[0] if x.sum() > 0 else y[1].clone()
    row += 1
    return y


def shifted_onto_itself(x):
    x[:, 1:] = x[:, :-1]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (base_read_after_a_possible_copy, "in place"),
        (view_on_one_path, "in place"),
        (shifted_onto_itself, "order of the writes"),
        (lambda x: x[:, 1:].copy_(x[:, :-1]), "order of the writes"),
        (lambda x: x[:1].expand(2, -1, -1)[0].zero_(), "share one place"),
        (lambda x: x.unfold(2, 3, 1)[0].zero_(), "share one place"),
        (lambda x: x.unsqueeze_(0), "Write x = x.unsqueeze"),
    ],
)
def test_refusals(function, message):
    (x,) = inputs()[0]
    before = x.clone()
    with without_compiler(), pytest.raises(hz.HybridizeError, match=message):
        hz.to_static(function)(x)
    assert torch.equal(x, before)


KEYS = [
    (0, slice(None), [1, 2]),
    ([0, 1], slice(None), [1, 2]),
    ([[0], [1]], ..., [1, 2]),
    (slice(None), [0, 1], ..., [1, 2]),
    (None, -1, ..., None),
    (True, 0, [1]),
    (slice(None), False),
    (torch.tensor(1), slice(None), torch.tensor([0, -1])),
    (slice(torch.tensor(1), 100, 2), torch.tensor(True)),
    (slice(None), torch.tensor([True, False, False, True]), 2),
    [],
]


@pytest.mark.parametrize("key", KEYS, ids=str)
def test_subscripts(key):
    def function(x):
        y = x.clone()
        y[key] = x[key] * 2
        z = x.clone()
        z[key] = 1
        return x[key], y, z

    agree(function, *inputs())


def test_an_empty_vector_joins_anything():
    agree(lambda x: torch.cat([torch.tensor([], dtype=torch.float64), x.long(), x], -2), *inputs())


STEPS = [
    "{a}.transpose(0, -1)", "{a}[1:]", "{a}[..., ::2]", "{a}[-1]", "{a}[None]", "{a}.contiguous()",
    "{a}.reshape(-1)", "{a}.flatten(-2)", "{a}.clone()", "{a}.diagonal()", "{a}.view(-1)",
    "{a}.split(2, -1)[0]", "{a}.movedim(0, -1)", "{a}[:1].squeeze(0)", "{a}.float()", "{a}[[0]]",
    "{a}[:, :1]", "{a}.ravel()", "{a}.expand(1, *{a}.shape)",
]  # fmt: skip
WRITES = [
    "{a} += 1", "{a}.mul_({b}.sum())", "{a}[0] = {b}.mean()", "{a}[..., 1:] *= 2", "{a}.relu_()",
    "{a}[{a} > 0.5] = -1", "if {b}.sum() > 0: {a}.neg_()", "for row in {a}: row -= 1",
]  # fmt: skip


def random_program(rng, x):
    """Lines that PyTorch runs on `x` without an error."""
    names = {"v0": x.clone()}
    lines = []
    while len(lines) < 8:
        is_write = len(lines) > 1 and rng.random() < 0.45
        template = rng.choice(WRITES) if is_write else f"v{len(lines) + 1} = {rng.choice(STEPS)}"
        known = [name for name in names if name.startswith("v")]
        line = template.format(a=rng.choice(known[-3:]), b=rng.choice(known))
        try:
            exec(line, {}, names)
        except (IndexError, RuntimeError, TypeError):
            continue
        lines.append(line)
    results = ", ".join(f"{name} + 0" for name in names if name.startswith("v"))
    return "\n    ".join(["def program(v0):", *lines, f"return {results}"])


def compare(seed):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    x = torch.randn([rng.randint(1, 4) for _ in range(3)])
    namespace = {}
    exec(text := random_program(rng, x), namespace)
    print(text)
    try:
        agree(namespace["program"], [x])
    except hz.CaptureError:
        return "refused"
    return "equal"


def test_random_chains_of_views_and_writes():
    """Each program reads all its tensors at the end, so any that may be a view or a copy is refused."""
    assert [compare(seed) for seed in range(40)].count("equal") > 24


def base_of_a_chosen_row(x):
    row = x[0] if x.sum() > 0 else x[1]
    x += 1
    return row * 1


def chosen_row(x):
    row = x[0] if x.sum() > 0 else x[1]
    row += 1
    return x * 1


def base_of_a_carried_row(x):
    row = x[0]
    for index in range(len(x)):
        if x[index].sum() > row.sum():
            row = x[index]
    x *= 2
    return row * 1


@pytest.mark.parametrize("function", [base_of_a_chosen_row, chosen_row, base_of_a_carried_row])
def test_a_write_that_reaches_a_view_chosen_by_the_data_is_refused(function):
    with pytest.raises(hz.CaptureError, match=r"x = x \+ y"), without_compiler():
        hz.to_static(function)(*inputs()[0])
