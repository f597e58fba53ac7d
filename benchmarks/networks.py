"""The benchmarks' models, written once for any framework that has PyTorch's layers."""


def resnet(nn, depth):
    """With the state-dict keys of `hz.models.resnet18` and `resnet50`."""
    blocks, growth = {18: ((2, 2, 2, 2), 1), 50: ((3, 4, 6, 3), 4)}[depth]

    class Block(nn.Module):
        def __init__(self, inputs, width, stride):
            super().__init__()
            outputs = width * growth
            shapes = [(inputs, width, 3, stride), (width, width, 3, 1)]
            if growth > 1:
                shapes = [(inputs, width, 1, 1), (width, width, 3, stride), (width, outputs, 1, 1)]
            for n, (a, b, size, step) in enumerate(shapes, 1):
                setattr(self, f"conv{n}", nn.Conv2d(a, b, size, step, size // 2, bias=False))
                setattr(self, f"bn{n}", nn.BatchNorm2d(b))
            self.downsample = nn.Identity()
            if stride > 1 or inputs != outputs:
                shortcut = nn.Conv2d(inputs, outputs, 1, stride, bias=False)
                self.downsample = nn.Sequential(shortcut, nn.BatchNorm2d(outputs))
            self.relu = nn.ReLU(inplace=True)

        def forward(self, x):
            y = self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x)))))
            if growth > 1:
                y = self.bn3(self.conv3(self.relu(y)))
            return self.relu(y + self.downsample(x))

    class ResNet(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv1, self.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
            self.relu, self.maxpool, inputs = nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1), 64
            for stage, count in enumerate(blocks):
                width = 64 << stage
                layers = [Block(inputs, width, 2 if stage else 1)]
                inputs = width * growth
                layers += [Block(inputs, width, 1) for _ in range(count - 1)]
                setattr(self, f"layer{stage + 1}", nn.Sequential(*layers))
            self.avgpool, self.fc = nn.AdaptiveAvgPool2d(1), nn.Linear(inputs, 1000)

        def forward(self, x):
            x = self.maxpool(self.relu(self.bn1(self.conv1(x))))
            x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
            return self.fc(self.avgpool(x).flatten(1))

    return ResNet()


def mobilenet_v2(nn):
    def unit(inputs, outputs, size=1, stride=1, groups=1):
        conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
        return [conv, nn.BatchNorm2d(outputs), nn.ReLU6()]

    class Block(nn.Module):
        def __init__(self, inputs, outputs, stride, growth):
            super().__init__()
            wide = inputs * growth
            layers = (unit(inputs, wide) if growth > 1 else []) + unit(wide, wide, 3, stride, wide)
            self.body = nn.Sequential(*layers, *unit(wide, outputs)[:2])
            self.skips = stride == 1 and inputs == outputs

        def forward(self, x):
            return x + self.body(x) if self.skips else self.body(x)

    layers, inputs = unit(3, 32, 3, 2), 32
    stages = [
        (1, 16, 1, 1),
        (6, 24, 2, 2),
        (6, 32, 3, 2),
        (6, 64, 4, 2),
        (6, 96, 3, 1),
        (6, 160, 3, 2),
        (6, 320, 1, 1),
    ]
    for growth, outputs, count, stride in stages:
        for n in range(count):
            layers.append(Block(inputs, outputs, 1 if n else stride, growth))
            inputs = outputs
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(1280, 1000)]
    return nn.Sequential(*layers, *unit(inputs, 1280), *head)


def forecaster(xp, nn):
    """An LSTMCell encoder, and a decoder that is fed its own output."""

    class Forecaster(nn.Module):
        def __init__(self):
            super().__init__()
            self.encoder, self.decoder = nn.LSTMCell(48, 200), nn.LSTMCell(48, 200)
            self.out = nn.Linear(200, 48)

        def forward(self, history, steps):
            state = None
            for t in range(history.shape[0]):
                state = self.encoder(history[t], state)
            frame, frames = history[-1], []
            for _ in range(steps):
                state = self.decoder(frame, state)
                frame = self.out(state[0])
                frames.append(frame)
            return xp.stack(frames)

    return Forecaster()


def gpt(xp, nn, layers=4, width=256, heads=4, words=4096, length=128):
    F = nn.functional

    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.before, self.between = nn.LayerNorm(width), nn.LayerNorm(width)
            self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
            self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

        def forward(self, x):
            parts = self.qkv(self.before(x)).reshape(*x.shape[:2], 3, heads, width // heads)
            q, k, v = (parts[:, :, n].permute(0, 2, 1, 3) for n in range(3))
            y = F.scaled_dot_product_attention(q, k, v, is_causal=True)
            x = x + self.out(y.permute(0, 2, 1, 3).reshape(x.shape))
            return x + self.down(F.gelu(self.up(self.between(x))))

    class Gpt(nn.Module):
        def __init__(self):
            super().__init__()
            self.tokens, self.places = nn.Embedding(words, width), nn.Embedding(length, width)
            self.blocks = nn.Sequential(*(Block() for _ in range(layers)))
            self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, words)

        def forward(self, ids, following):
            x = self.blocks(self.tokens(ids) + self.places(xp.arange(ids.shape[1])))
            return F.cross_entropy(self.head(self.norm(x)).flatten(0, 1), following.flatten())

    return Gpt()
