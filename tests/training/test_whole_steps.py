"""A captured training step against the same Python, run imperatively."""

import numpy as np
import pytest

import hybridize as hz
from hybridize import nn, optim
from hybridize.nn import functional as F


class ResNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(*self.unit(3, 8, 3, 1), nn.ReLU(), nn.MaxPool2d(3, 2, 1))
        self.body = nn.Sequential(*self.unit(8, 16, 3, 2), nn.ReLU(), *self.unit(16, 16, 3, 1))
        self.shortcut = nn.Sequential(*self.unit(8, 16, 1, 2))
        self.head = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 5))

    @staticmethod
    def unit(inputs, outputs, size, stride):
        conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
        return conv, nn.BatchNorm2d(outputs)

    def forward(self, x):
        x = self.stem(x)
        return self.head(F.relu(self.body(x) + self.shortcut(x)))


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.drop = nn.Embedding(9, 6), nn.Dropout(0.3)
        self.lstm = nn.LSTM(6, 8, num_layers=2, dropout=0.3, batch_first=True)
        self.out = nn.Linear(8, 5)

    def forward(self, tokens):
        return self.out(self.drop(self.lstm(self.embed(tokens))[0][:, -1]))


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.out = nn.Embedding(9, 8), nn.Linear(8, 5)
        self.layer = nn.TransformerEncoderLayer(8, 2, 16, activation="gelu", batch_first=True)

    def forward(self, tokens):
        return self.out(self.layer(self.embed(tokens)).mean(axis=1))


def batches(kind, count):
    rng = np.random.default_rng(0)
    for n in range(count):
        rows = 4 + n % 3
        images = rng.normal(size=(rows, 3, 12, 12)).astype(np.float32)
        x = images if kind is ResNet else rng.integers(9, size=(rows, 3 + n % 4))
        yield hz.tensor(x), hz.tensor(rng.integers(5, size=rows))


def trainer(model, optimizer):
    def step(x, y):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x), y)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        return loss

    return step


def everything(model, optimizer):
    arrays = {key: value.numpy().copy() for key, value in model.state_dict().items()}
    for number, state in optimizer.state_dict()["state"].items():
        arrays |= {f"{number}.{key}": value.numpy().copy() for key, value in state.items()}
    return arrays | {"random": hz.random.get_state().numpy().copy()}


def assert_same(ours, expected, tolerance):
    assert ours.keys() == expected.keys()
    for key, value in expected.items():
        if value.dtype.kind == "f":
            np.testing.assert_allclose(ours[key], value, tolerance, tolerance, err_msg=key)
        else:
            np.testing.assert_array_equal(ours[key], value, err_msg=key)


OPTIMIZERS = {
    ResNet: lambda params: optim.SGD(params, 0.05, momentum=0.9, weight_decay=1e-3),
    Recurrent: lambda params: optim.Adam(params, 0.01),
    # The gradient of the keys' bias is rounding noise alone, which a tiny eps would magnify.
    Transformer: lambda params: optim.AdamW(params, 0.01, eps=1e-4),
}


@pytest.mark.parametrize("kind", OPTIMIZERS)
def test_twenty_compiled_steps_equal_twenty_imperative_steps(kind):
    results = {}
    for how in ("imperative", "whole step", "hybridized module"):
        hz.manual_seed(0)
        model = kind().hybridize(how == "hybridized module")
        optimizer = OPTIMIZERS[kind](model.parameters())
        schedule = optim.lr_scheduler.OneCycleLR(optimizer, optimizer.defaults["lr"], 20)
        step = trainer(model, optimizer)
        step = hz.to_static(step) if how == "whole step" else step
        losses = []
        for x, y in batches(kind, 20):
            losses.append(step(x, y).item())
            schedule.step()
        results[how] = everything(model, optimizer) | {"losses": np.array(losses)}
        assert_same(results[how], results["imperative"], 1e-4)
        assert how == "imperative" or (step if how == "whole step" else model).captures == 1


def small(make_optimizer=optim.Adam):
    hz.manual_seed(0)
    model = nn.Sequential(nn.Linear(3, 4, bias=False), nn.BatchNorm1d(4), nn.Dropout(0.2))
    return model, make_optimizer(model.parameters())


X = hz.tensor(np.random.default_rng(0).normal(size=(6, 3)), dtype=hz.float32)
Y = hz.tensor([0, 1, 2, 3, 0, 1])


def compare(program, make_optimizer=optim.Adam):
    """Run `program(model, optimizer, wrap)` both ways, and return what the compiled run returns."""
    states = []
    for wrap in (lambda step: step, hz.to_static):
        model, optimizer = small(make_optimizer)
        result = program(model, optimizer, wrap)
        states.append(everything(model, optimizer))
    assert_same(*states, 1e-5)
    return result


@pytest.mark.parametrize("good_steps", [0, 2])
def test_a_failing_step_changes_nothing(good_steps):
    model, optimizer = small()
    step = hz.to_static(trainer(model, optimizer))
    for _ in range(good_steps):
        step(X, Y)
    before = everything(model, optimizer)
    with pytest.raises(IndexError):
        step(X, Y + 1)
    after = everything(model, optimizer)
    assert_same(after, before, 0)
    assert np.isfinite(step(X, Y).item())


def test_settings_changed_by_hand_take_effect():
    def program(model, optimizer, wrap):
        step = wrap(trainer(model, optimizer))
        for change in (
            {},
            {"lr": 0.3},
            {"weight_decay": 0.1},
            {"momentum": 0.9},
            {"momentum": 0.5},
        ):
            optimizer.param_groups[0].update(change)
            step(X, Y)
            step(X, Y)
        return step

    assert compare(program, lambda params: optim.SGD(params, 0.1)).captures == 3


@pytest.mark.parametrize("name", ["weight_decay", "momentum"])
def test_turning_a_setting_on_inside_the_graph_is_refused(name):
    model, optimizer = small(optim.SGD)

    @hz.to_static
    def step(value):
        optimizer.param_groups[0][name] = value
        optimizer.minimize(model(X).sum())

    with pytest.raises(hz.CaptureError, match=f"{name} was turned on"):
        step(0.5)


def test_freezing_thawing_and_new_groups_take_effect():
    def program(model, optimizer, wrap):
        step = wrap(trainer(model, optimizer))
        step(X, Y)
        optimizer.add_param_group({"params": model[1].parameters(), "lr": 0.1})
        step(X, Y)
        for wanted in (False, True):
            model[0].weight.requires_grad = wanted
            step(X, Y)

    compare(program, lambda params: optim.Adam([next(iter(params))], 0.01))


def test_a_loaded_state_takes_effect():
    def program(model, optimizer, wrap):
        step, saved = wrap(trainer(model, optimizer)), []
        for _ in range(3):
            saved.append(optimizer.state_dict())
            step(X, Y)
        for state in (saved[0], saved[2]):
            optimizer.load_state_dict(state)
            step(X, Y)

    compare(program)


def test_gradients_accumulate_over_calls():
    def program(model, optimizer, wrap):
        def accumulate(x, y):
            F.cross_entropy(model(x), y).backward()

        def update():
            optimizer.step()
            optimizer.zero_grad(set_to_none=False)

        accumulate, update = wrap(accumulate), wrap(update)
        for count in (0, 2, 0, 1):
            for _ in range(count):
                accumulate(X, Y)
            update()

    compare(program)


@pytest.mark.parametrize(
    "make",
    [
        lambda s, o: s.StepLR(o, 2, 0.5),
        lambda s, o: s.CosineAnnealingLR(o, 4),
        lambda s, o: s.LambdaLR(o, lambda n: min(1.0, (n + 1) / 4)),
        lambda s, o: s.OneCycleLR(o, 0.1, 8),
        lambda s, o: s.SequentialLR(
            o, [s.LinearLR(o, total_iters=3), s.ExponentialLR(o, 0.5)], [3]
        ),
    ],
)
def test_the_schedule_may_step_inside_the_graph(make):
    def program(model, optimizer, wrap):
        schedule = make(optim.lr_scheduler, optimizer)

        def step(x, y):
            optimizer.minimize(F.cross_entropy(model(x), y))
            schedule.step()

        step = wrap(step)
        for _ in range(7):
            step(X, Y)
        return step

    assert compare(program, lambda params: optim.SGD(params, 0.1, 0.9)).captures == 1


def test_an_optimiser_of_the_users_own_is_captured():
    class SignDescent(optim.Optimizer):
        @hz.no_grad()
        def step(self):
            for group in self.param_groups:
                for parameter in group["params"]:
                    if parameter.grad is not None:
                        parameter -= group["lr"] * hz.sign(parameter.grad)

    def program(model, optimizer, wrap):
        step = wrap(trainer(model, optimizer))
        for _ in range(3):
            step(X, Y)

    compare(program, lambda params: SignDescent(params, {"lr": 0.1}))
