"""Train one network imperatively, hybridized and as a program. All three reach the same losses.

    python examples/digits_three_ways.py

Data: Optical Recognition of Handwritten Digits, by E. Alpaydin and C. Kaynak (UCI Machine Learning
Repository), as bundled with scikit-learn. Install it with `pip install "hybridize[demo]"`.
"""

from sklearn.datasets import load_digits

import hybridize as hz
from hybridize import data, nn, optim, static
from hybridize.nn.functional import cross_entropy


def imperative(net, optimizer):
    def step(images, labels):
        loss = cross_entropy(net(images), labels)
        optimizer.minimize(loss)
        return loss

    return step


def hybridized(net, optimizer):
    return hz.to_static(imperative(net, optimizer))


def program(net, optimizer):
    main, executor = static.Program(), static.Executor()
    with static.program_guard(main):
        images = static.data("images", ["batch", 1, 8, 8])
        labels = static.data("labels", ["batch"], "int64")
        loss = cross_entropy(net(images), labels)
        optimizer.minimize(loss)

    def step(images, labels):
        return executor.run(main, {"images": images, "labels": labels}, [loss])[0]

    return step


def network():
    return nn.Sequential(
        nn.Conv2d(1, 16, 3, padding=1, bias=False),
        nn.BatchNorm2d(16),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Dropout(0.2),
        nn.Linear(16 * 4 * 4, 10),
    )


def train(style, epochs=5):
    """The mean loss of each epoch."""
    hz.manual_seed(0)
    digits = load_digits()
    images = hz.tensor(digits.images[:, None] / 16, dtype=hz.float32)
    loader = data.DataLoader(data.TensorDataset(images, digits.target), 64, shuffle=True)
    net = network()
    step = style(net, optim.SGD(net.parameters(), lr=0.05, momentum=0.9))
    return [sum(float(step(*batch)) for batch in loader) / len(loader) for _ in range(epochs)]


if __name__ == "__main__":
    for style in (imperative, hybridized, program):
        print(f"{style.__name__:>10}:", *(f"{loss:.4f}" for loss in train(style)))
