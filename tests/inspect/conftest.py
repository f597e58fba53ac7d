import inspect

import pytest

import hybridize as hz
from hybridize import nn


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(8, 8, 3, padding=1)
        self.norm = nn.BatchNorm2d(8)

    def forward(self, x):
        y = self.norm(self.conv(x))  # the convolution
        return nn.functional.relu(y + x)  # the residual


@pytest.fixture
def net():
    hz.manual_seed(0)
    model = nn.Sequential(Block(), Block(), nn.Flatten(), nn.Linear(8 * 6 * 6, 4))
    model(hz.randn(4, 8, 6, 6) * 2 + 1)  # gives the norms statistics of their own
    return model.eval()


@pytest.fixture
def x():
    hz.manual_seed(1)
    return hz.randn(2, 8, 6, 6)


@pytest.fixture
def step(net):
    net.train()
    optimizer = hz.optim.SGD(net.parameters(), lr=0.1, momentum=0.9)

    def step(x):
        loss = (net(x) ** 2).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss

    return step


@pytest.fixture
def state_of():
    return lambda model: {k: v.numpy().tobytes() for k, v in model.state_dict().items()}


@pytest.fixture
def line_of():
    """The number of the line of a function that holds some text."""

    def find(function, text):
        lines, first = inspect.getsourcelines(function)
        return first + next(n for n, line in enumerate(lines) if text in line)

    return find
