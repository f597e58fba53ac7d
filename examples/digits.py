"""Train a small convolutional network on handwritten digits, one native call to a step.

    python examples/digits.py
    mpiexec -n 2 python examples/digits.py

Data: Optical Recognition of Handwritten Digits, by E. Alpaydin and C. Kaynak (UCI Machine Learning
Repository), as bundled with scikit-learn. Install it with `pip install "hybridize[demo]"`.
"""

from sklearn.datasets import load_digits

import hybridize as hz
from hybridize import data, distributed, nn, optim

EPOCHS = 20


def main():
    hz.manual_seed(0)
    digits = load_digits()
    images = hz.tensor(digits.images[:, None] / 16, dtype=hz.float32)
    training, held_out = data.random_split(data.TensorDataset(images, digits.target), [0.8, 0.2])
    loader = data.DataLoader(distributed.shard(training), batch_size=64, shuffle=True)

    net = nn.Sequential(
        nn.Conv2d(1, 16, 3, padding=1),
        nn.BatchNorm2d(16),
        nn.ReLU(),
        nn.Conv2d(16, 32, 3, padding=1),
        nn.BatchNorm2d(32),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Dropout(0.2),
        nn.Linear(32 * 4 * 4, 10),
    )
    distributed.broadcast_parameters(net)
    optimizer = optim.AdamW(net.parameters(), lr=0.005)
    schedule = optim.lr_scheduler.CosineAnnealingLR(optimizer, EPOCHS * len(loader))

    @hz.to_static
    def step(images, labels):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(net(images), labels)
        loss.backward()
        distributed.average_gradients(net)
        optimizer.step()
        return loss

    for epoch in range(EPOCHS):
        for images, labels in loader:
            loss = step(images, labels)
            schedule.step()
        if distributed.rank() == 0:
            print(f"epoch {epoch + 1}: loss {loss:.3f}")

    [(images, labels)] = data.DataLoader(held_out, batch_size=len(held_out))
    correct = net.eval()(images).argmax(axis=1) == labels
    if distributed.rank() == 0:
        print(f"held-out accuracy {correct.sum() / len(labels):.1%}")


if __name__ == "__main__":
    main()
