"""The rows that take one training step. The first losses are compared before timing."""

from functools import partial

import networks
import numpy as np
import peers
import torch
from inference import normal
from timing import OURS, race

import hybridize as hz

RESNET18_FLOPS = 3 * 16 * 0.97e9


def step_function(optimizer, loss_of):
    def step(*batch):
        optimizer.zero_grad()
        loss = loss_of(*batch)
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def resnet18_step(imperative=False):
    net, x, y = hz.models.resnet18(), normal(16, 3, 112, 112), np.arange(16)
    step = step_function(
        hz.optim.Adam(net.parameters()), lambda x, y: hz.nn.functional.cross_entropy(net(x), y)
    )

    def torch_step(compiled, layout):
        twin = peers.torch_twin(net, networks.resnet(torch.nn, 18)).to(memory_format=layout)
        model = torch.compile(twin) if compiled else twin
        optimizer = torch.optim.Adam(twin.parameters(), fused=not imperative)
        step = step_function(optimizer, lambda x, y: torch.nn.functional.cross_entropy(model(x), y))
        return partial(step, torch.tensor(x).to(memory_format=layout), torch.tensor(y))

    contenders = {
        OURS: partial(step if imperative else hz.to_static(step), hz.tensor(x), hz.tensor(y))
    }
    contenders["PyTorch eager"] = torch_step(False, torch.contiguous_format)
    if not imperative:
        contenders["PyTorch eager, channels last"] = torch_step(False, torch.channels_last)
        contenders["torch.compile"] = torch_step(True, torch.channels_last)
    return race(contenders), RESNET18_FLOPS


def gpt_step():
    net, ids = networks.gpt(hz, hz.nn), np.random.default_rng(0).integers(0, 4096, (2, 8, 128))
    twin = peers.torch_twin(net, networks.gpt(torch, torch.nn))
    ours = hz.to_static(step_function(hz.optim.AdamW(net.parameters()), net))
    theirs = step_function(torch.optim.AdamW(twin.parameters(), fused=True), torch.compile(twin))
    contenders = {
        OURS: partial(ours, *map(hz.tensor, ids)),
        "torch.compile": partial(theirs, *map(torch.tensor, ids)),
    }
    return race(contenders), 6 * 8 * 128 * (4 * 12 * 256 + 4096) * 256


def jax_forecaster_step(net, history, future):
    import jax
    import jax.numpy as jnp

    def loss_of(w, history, future):
        def encode(state, x):
            return peers.jax_lstm_cell(w, "encoder", x, state), None

        def decode(carried, _):
            state = peers.jax_lstm_cell(w, "decoder", *carried)
            frame = state[0] @ w["out.weight"] + w["out.bias"]
            return (frame, state), frame

        state, _ = jax.lax.scan(encode, (jnp.zeros((history.shape[1], 200)),) * 2, history)
        _, frames = jax.lax.scan(decode, (history[-1], state), length=len(future))
        return jnp.mean((frames - future) ** 2)

    @partial(jax.jit, donate_argnums=0)
    def update(state, history, future):
        w, mean, square, count = state
        loss, grad = jax.value_and_grad(loss_of)(w, history, future)
        mean = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, mean, grad)
        square = jax.tree.map(lambda s, g: 0.999 * s + 0.001 * g * g, square, grad)
        rate, scale = 1e-3 / (1 - 0.9**count), 1 / (1 - 0.999**count)
        w = jax.tree.map(
            lambda w, m, s: w - rate * m / (jnp.sqrt(s * scale) + 1e-8), w, mean, square
        )
        return (w, mean, square, count + 1), loss

    w, batch = peers.jax_weights(net), (jnp.asarray(history), jnp.asarray(future))
    state = [(w, jax.tree.map(jnp.zeros_like, w), jax.tree.map(jnp.zeros_like, w), jnp.float32(1))]

    def step():
        state[0], loss = update(state[0], *batch)
        return loss.block_until_ready()

    return step


def forecaster_step():
    net, (history, future) = networks.forecaster(hz, hz.nn), normal(2, 20, 64, 48)
    twin = peers.torch_twin(net, networks.forecaster(torch, torch.nn))

    def step(xp, module, model, **options):
        optimizer = xp.optim.Adam(module.parameters(), **options)
        return step_function(
            optimizer, lambda x, y: xp.nn.functional.mse_loss(model(x, y.shape[0]), y)
        )

    contenders = {
        OURS: partial(hz.to_static(step(hz, net, net)), hz.tensor(history), hz.tensor(future)),
        "JAX": jax_forecaster_step(net, history, future),
        "torch.compile": partial(
            step(torch, twin, torch.compile(twin), fused=True),
            torch.tensor(history),
            torch.tensor(future),
        ),
    }
    return race(contenders), 3 * 2 * 64 * 20 * (2 * 248 * 800 + 200 * 48)
