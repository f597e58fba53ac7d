"""Fine-tune ResNet-18 on a folder that holds one folder of images for each class.

python examples/finetune.py photos/ --out photos.hz
hybridize run photos.hz new.jpg
"""

import argparse

import hybridize as hz
from hybridize import data, nn, optim
from hybridize.data import transforms

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def loaders(folder, size, preprocess):
    augment = transforms.Compose(
        [
            transforms.RandomResizedCrop(size, scale=(0.5, 1.0)),
            transforms.RandomHorizontalFlip(),
            transforms.ToTensor(),
            transforms.Normalize(MEAN, STD),
        ]
    )
    varied = data.ImageFolder(folder, augment)
    plain = data.ImageFolder(folder, lambda image: data.preprocess_image(image, **preprocess))
    training, held_out = data.random_split(varied, [0.8, 0.2])
    return (
        data.DataLoader(training, batch_size=16, shuffle=True, num_workers=2),
        data.DataLoader(data.Subset(plain, held_out.indices), batch_size=16, num_workers=2),
        plain.classes,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder")
    parser.add_argument("--out", default="finetuned.hz")
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--weights", default=True, help="a file to use, instead of downloading")
    args = parser.parse_args()

    hz.manual_seed(0)
    preprocess = {"resize": args.size * 8 // 7, "crop": args.size, "mean": MEAN, "std": STD}
    training, held_out, classes = loaders(args.folder, args.size, preprocess)
    net = hz.models.resnet18(pretrained=args.weights, num_classes=len(classes))
    # A few images are enough for the last stage and the new head. They are too few for batch
    # statistics, so the network stays in inference mode.
    net.eval().requires_grad_(False)
    groups = [
        {"params": net.layer4.requires_grad_(True).parameters(), "lr": 1e-4},
        {"params": net.fc.requires_grad_(True).parameters(), "lr": 3e-3},
    ]
    optimizer = optim.AdamW(groups)

    @hz.to_static
    def step(images, labels):
        loss = nn.functional.cross_entropy(net(images), labels)
        optimizer.minimize(loss)
        return loss.item()

    predict = hz.to_static(lambda images: net(images).argmax(axis=1))
    for epoch in range(args.epochs):
        loss = sum(step(*batch) for batch in training) / len(training)
        correct = sum((predict(images) == labels).sum().item() for images, labels in held_out)
        print(f"epoch {epoch + 1}: loss {loss:.3f}, {correct} of {len(held_out.dataset)} held out")

    spec = [hz.InputSpec((None, 3, args.size, args.size))]
    hz.save(net, args.out, spec, preprocess=preprocess, labels=classes)


if __name__ == "__main__":
    main()
