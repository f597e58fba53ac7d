"""Models that several tests save."""

import numpy as np

import hybridize as hz
from hybridize import nn

IMAGES = [hz.InputSpec((None, 2, None, None), name="image")]
TOKENS = [hz.InputSpec(("n",), "int64", name="tokens")]


def images(count=4, side=6):
    return np.random.default_rng(0).standard_normal((count, 2, side, side)).astype(np.float32)


def convnet():
    hz.manual_seed(0)
    return nn.Sequential(
        nn.Conv2d(2, 4, 3, padding=1),
        nn.BatchNorm2d(4),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Dropout(0.5),
        nn.Linear(4, 3),
    )


class TooLong(ValueError):
    pass


class Tagger(nn.Module):
    """Has a loop, a branch, a check, tied weights and a buffer that counts its calls."""

    def __init__(self):
        super().__init__()
        hz.manual_seed(0)
        self.embed, self.out = nn.Embedding(5, 3), nn.Linear(3, 5, bias=False)
        self.out.weight = self.embed.weight
        self.norm = nn.LayerNorm(3)
        self.register_buffer("calls", hz.zeros((), dtype=hz.int64))

    def forward(self, tokens):
        if tokens.shape[0] > 8:
            raise TooLong(f"{tokens.shape[0]} tokens")
        self.calls += 1
        state, tags = hz.zeros(3), [tokens[0] // (tokens[0] + 1)]
        for row in self.embed(tokens):
            state = self.norm(state + row) if row.sum() > 0 else state - row
            tags.append(hz.argmax(self.out(state)))
        return {"tags": hz.stack(tags), "state": state, "calls": self.calls + 0}


def assert_close(found, wanted):
    np.testing.assert_allclose(np.asarray(found), np.asarray(wanted), rtol=1e-4, atol=1e-5)
