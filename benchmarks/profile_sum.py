"""Checks that the profile's kernel times add up to within 10% of a call without the profiler."""

import argparse
import sys

import hybridize as hz

ALLOWED = 0.10


def inference():
    return hz.models.resnet50().eval().hybridize(), (hz.randn(1, 3, 224, 224),)


def training():
    net = hz.models.resnet18()
    optimizer = hz.optim.SGD(net.parameters(), lr=0.01, momentum=0.9)

    def step(images, labels):
        loss = hz.nn.functional.cross_entropy(net(images), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss

    return hz.to_static(step), (hz.randn(8, 3, 128, 128), hz.zeros((8,), dtype=hz.int64))


def loop():
    weight = hz.randn(512, 512) / 512**0.5

    def run(state, trips):
        for _ in range(trips):
            state = hz.tanh(state @ weight)
        return state

    return hz.to_static(run), (hz.randn(64, 512), hz.tensor(100))


CASES = {"ResNet-50 inference": inference, "ResNet-18 training step": training, "loop": loop}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeat", type=int, default=30)
    repeat = parser.parse_args().repeat
    print("| case | call (ms) | kernels (ms) | difference |\n| --- | ---: | ---: | ---: |")
    worst = 0.0
    for name, make in CASES.items():
        model, inputs = make()
        profile = hz.profile(model, *inputs, repeat=repeat)
        call, kernels = profile.call_seconds, profile.kernel_seconds
        print(f"| {name} | {call * 1e3:.2f} | {kernels * 1e3:.2f} | {kernels / call - 1:+.1%} |")
        worst = max(worst, abs(kernels / call - 1))
    return int(worst > ALLOWED)


if __name__ == "__main__":
    sys.exit(main())
