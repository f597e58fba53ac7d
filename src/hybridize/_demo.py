"""`hybridize demo`: train on handwritten digits, hybridize, look inside, save and load."""

from __future__ import annotations

import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

import hybridize as hz
from hybridize import data, nn, optim
from hybridize._errors import HybridizeError

CREDIT = (
    "Data: Optical Recognition of Handwritten Digits, by E. Alpaydin and C. Kaynak (UCI Machine "
    "Learning Repository), as bundled with scikit-learn."
)
EPOCHS = 10


def _digits() -> list[Any]:
    """A training set, and a fifth of the images held out."""
    try:
        from sklearn.datasets import load_digits
    except ImportError:
        raise HybridizeError(
            'The demo takes its digits from scikit-learn. Run: pip install "hybridize[demo]"'
        ) from None
    digits = load_digits()
    images = (digits.images[:, None] / 16).astype(np.float32)
    return data.random_split(data.TensorDataset(images, digits.target), [0.8, 0.2])


def _network() -> Any:
    return nn.Sequential(
        nn.Conv2d(1, 16, 3, padding=1),
        nn.BatchNorm2d(16),
        nn.ReLU(),
        nn.Conv2d(16, 32, 3, padding=1),
        nn.BatchNorm2d(32),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(32 * 4 * 4, 10),
    )


def _train(net: Any, dataset: Any, console: Console) -> None:
    loader = data.DataLoader(dataset, batch_size=64, shuffle=True)
    optimizer = optim.Adam(net.parameters())
    steps = EPOCHS * len(loader)
    schedule = optim.lr_scheduler.OneCycleLR(optimizer, max_lr=0.01, total_steps=steps)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=console) as progress:
        task = progress.add_task("Training", total=steps)
        for _ in range(EPOCHS):
            for images, labels in loader:
                loss = nn.functional.cross_entropy(net(images), labels)
                optimizer.minimize(loss)
                schedule.step()
                progress.update(task, advance=1, description=f"Training, loss {loss.item():.3f}")


def _milliseconds(net: Any, images: Any) -> float:
    times = []
    for _ in range(9):
        start = time.perf_counter()
        net(images)
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)


def _difference(scores: Any, expected: Any) -> str:
    return f"largest difference from the imperative scores {abs(scores - expected).max():.1e}"


def main() -> None:
    console = Console(highlight=False, markup=False, soft_wrap=True)
    hz.manual_seed(0)
    training, held_out = _digits()
    console.print(CREDIT, style="dim")
    net = _network()
    _train(net, training, console)

    [(images, labels)] = data.DataLoader(held_out, batch_size=len(held_out))
    net.eval()
    with hz.no_grad():
        expected = net(images)
        correct = (expected.argmax(axis=1) == labels).sum().item()
        console.print(f"Accuracy: {correct / len(labels):.1%} of {len(labels)} held-out images")
        console.print(f"Imperative: {_milliseconds(net, images):.2f} ms for all of them")
        scores = net.hybridize()(images)
        took = _milliseconds(net, images)
        console.print(f"Hybridized: {took:.2f} ms, {_difference(scores, expected)}")
        console.print(f"\n{hz.explain(net, images).summary()}\n")
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "digits.hz")
            hz.save(net, path, labels=list("0123456789"))
            size, scores = path.stat().st_size / 1000, hz.load(path)(images)
        console.print(f"Saved ({size:.0f} kB) and loaded: {_difference(scores, expected)}")
