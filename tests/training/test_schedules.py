"""Each learning-rate schedule against PyTorch."""

import numpy as np
import pytest
import torch

import hybridize as hz

SCHEDULES = {
    "step": lambda s, o: s.StepLR(o, 3, 0.5),
    "multi_step": lambda s, o: s.MultiStepLR(o, [0, 2, 5, 5], 0.5),
    "exponential": lambda s, o: s.ExponentialLR(o, 0.9),
    "constant": lambda s, o: s.ConstantLR(o),
    "linear": lambda s, o: s.LinearLR(o, 0.1, 0.8, 7),
    "polynomial": lambda s, o: s.PolynomialLR(o, 9, 2),
    "lambda": lambda s, o: s.LambdaLR(o, [lambda n: min(1, n / 4), lambda n: 0.9**n]),
    "multiplicative": lambda s, o: s.MultiplicativeLR(o, lambda n: 1 - 0.01 * n),
    "cosine": lambda s, o: s.CosineAnnealingLR(o, 6, 0.001),
    "restarts": lambda s, o: s.CosineAnnealingWarmRestarts(o, 3, 2, 0.001),
    "even_restarts": lambda s, o: s.CosineAnnealingWarmRestarts(o, 4),
    "one_cycle": lambda s, o: s.OneCycleLR(o, [1.0, 0.5], 24),
    "three_phase": lambda s, o: s.OneCycleLR(
        o, 1.0, epochs=4, steps_per_epoch=6, three_phase=True, anneal_strategy="linear"
    ),
    "warm_up": lambda s, o: s.SequentialLR(
        o, [s.LinearLR(o, 0.1, total_iters=4), s.CosineAnnealingLR(o, 20)], [4]
    ),
    "no_warm_up": lambda s, o: s.SequentialLR(
        o, [s.LinearLR(o, 0.1, total_iters=0), s.CosineAnnealingLR(o, 30)], [0]
    ),
    "three_parts": lambda s, o: s.SequentialLR(
        o, [s.ConstantLR(o, 0.5, 9), s.ExponentialLR(o, 0.9), s.LinearLR(o, 0.2)], [3, 9]
    ),
    "chained": lambda s, o: s.ChainedScheduler([s.ConstantLR(o, 0.5, 4), s.ExponentialLR(o, 0.9)]),
}


def build(xp, make, kind="SGD"):
    groups = [{"params": [xp.tensor([1.0], requires_grad=True)], "lr": lr} for lr in (0.1, 0.02)]
    optimizer = getattr(xp.optim, kind)(groups)
    return optimizer, make(xp.optim.lr_scheduler, optimizer)


def history(optimizer, scheduler, steps, arguments=lambda n: ()):
    rows = []
    for n in range(steps):
        groups = optimizer.param_groups
        assert scheduler.get_last_lr() == [group["lr"] for group in groups]
        rows.append([(g["lr"], g["betas"][0] if "betas" in g else g["momentum"]) for g in groups])
        optimizer.step()
        scheduler.step(*arguments(n))
    return rows


def assert_same_history(make, kind="SGD", arguments=lambda n: ()):
    ours, theirs = (history(*build(xp, make, kind), 24, arguments) for xp in (hz, torch))
    np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-15)


@pytest.mark.parametrize("kind", ["SGD", "Adam"])
@pytest.mark.parametrize("name", SCHEDULES)
def test_rates_match_pytorch(name, kind):
    assert_same_history(SCHEDULES[name], kind)


def test_restarts_at_fractional_epochs():
    assert_same_history(SCHEDULES["restarts"], arguments=lambda n: (n * 0.7,))


@pytest.mark.parametrize(
    "options", [{}, {"mode": "max", "cooldown": 2}, {"threshold_mode": "abs", "min_lr": 0.01}]
)
def test_plateau_matches_pytorch(options):
    metrics = np.random.default_rng(0).random(24)
    assert_same_history(
        lambda s, o: s.ReduceLROnPlateau(o, patience=1, factor=0.5, **options),
        arguments=lambda n: (metrics[n],),
    )


@pytest.mark.parametrize("name", SCHEDULES)
def test_a_checkpoint_resumes_the_schedule(name, tmp_path):
    optimizer, scheduler = build(hz, SCHEDULES[name])
    history(optimizer, scheduler, 3)
    hz.save_checkpoint(tmp_path / "run", None, optimizer, scheduler)
    resumed = build(hz, SCHEDULES[name])
    hz.load_checkpoint(tmp_path / "run", None, *resumed)
    assert history(*resumed, 12) == history(optimizer, scheduler, 12)


@pytest.mark.parametrize(
    "make",
    [
        lambda s, o: s.StepLR(o, 0),
        lambda s, o: s.StepLR(None, 1),
        lambda s, o: s.StepLR(o, 1, last_epoch=4),
        lambda s, o: s.LinearLR(o, 0),
        lambda s, o: s.LambdaLR(o, [abs] * 3),
        lambda s, o: s.OneCycleLR(o, 1.0),
        lambda s, o: s.SequentialLR(o, [s.ConstantLR(o)], [1]),
    ],
)
def test_bad_arguments(make):
    with pytest.raises(hz.HybridizeError):
        build(hz, make)
