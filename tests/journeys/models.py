"""Three models written as a PyTorch user would, with nothing bent to suit the compiler."""

import math

import hybridize as hz
from hybridize import nn
from hybridize.nn import functional as F


def box_iou(a, b):
    area_a = (a[:, 2:] - a[:, :2]).prod(dim=1)
    area_b = (b[:, 2:] - b[:, :2]).prod(dim=1)
    top_left = hz.max(a[:, None, :2], b[None, :, :2])
    bottom_right = hz.min(a[:, None, 2:], b[None, :, 2:])
    sides = (bottom_right - top_left).clamp(min=0)
    overlap = sides[..., 0] * sides[..., 1]
    return overlap / (area_a[:, None] + area_b - overlap)


def nms(boxes, scores, threshold):
    order = scores.argsort(descending=True)
    keep = []
    while order.numel() > 0:
        best = order[0]
        keep.append(best.item())
        if order.numel() == 1:
            break
        overlaps = box_iou(boxes[best].unsqueeze(0), boxes[order[1:]]).squeeze(0)
        order = order[1:][overlaps <= threshold]
    return hz.tensor(keep, dtype=hz.long)


class Detector(nn.Module):
    stride = 4

    def __init__(self, classes=2):
        super().__init__()
        self.backbone = nn.Sequential(
            nn.Conv2d(3, 8, 3, stride=2, padding=1, bias=False),
            nn.BatchNorm2d(8),
            nn.ReLU(inplace=True),
            nn.Conv2d(8, 8, 3, stride=2, padding=1),
            nn.SiLU(),
        )
        self.head = nn.Conv2d(8, 4 + classes, 1)

    def forward(self, images):
        out = self.head(self.backbone(images))
        n, _, h, w = out.size()
        ys, xs = hz.meshgrid(hz.arange(h), hz.arange(w), indexing="ij")
        centres = (hz.stack([xs, ys], dim=-1).view(-1, 2).float() + 0.5) * self.stride
        out = out.permute(0, 2, 3, 1).contiguous().view(n, h * w, -1)
        reach = out[..., :4].exp() * self.stride
        boxes = hz.cat([centres - reach[..., :2], centres + reach[..., 2:]], dim=-1)
        return boxes, out[..., 4:]

    def loss(self, images, targets, labels):
        boxes, logits = self(images)
        wanted = hz.zeros_like(logits)
        box_loss = 0.0
        for i in range(images.size(0)):
            best = box_iou(targets[i : i + 1], boxes[i].detach()).argmax()
            wanted[i, best, labels[i]] = 1.0
            box_loss += F.smooth_l1_loss(boxes[i, best], targets[i])
        return F.binary_cross_entropy_with_logits(logits, wanted) + box_loss / len(images)

    @hz.no_grad()
    def detect(self, image, confidence):
        boxes, logits = self(image.unsqueeze(0))
        scores, labels = logits[0].sigmoid().max(dim=1)
        mask = scores > confidence
        boxes, scores, labels = boxes[0][mask], scores[mask], labels[mask]
        boxes[:, 0::2] = boxes[:, 0::2].clamp(0, image.size(-1))
        boxes[:, 1::2] = boxes[:, 1::2].clamp(0, image.size(-2))
        keep = nms(boxes + labels[:, None] * 1000, scores, 0.2)[:10]
        return {"boxes": boxes[keep], "scores": scores[keep], "labels": labels[keep]}


class Block(nn.Module):
    def __init__(self, width, heads, context):
        super().__init__()
        self.heads = heads
        self.ln1, self.ln2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.proj = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width), nn.Dropout(0.1)
        )
        self.register_buffer("mask", hz.tril(hz.ones(context, context)).view(1, 1, context, -1))

    def forward(self, x, past=None):
        B, T, C = x.size()
        q, k, v = (
            t.view(B, T, self.heads, C // self.heads).transpose(1, 2)
            for t in self.qkv(self.ln1(x)).split(C, dim=2)
        )
        if past is not None:
            k, v = hz.cat((past[0], k), dim=-2), hz.cat((past[1], v), dim=-2)
        S = k.size(-2)
        att = (q @ k.transpose(-2, -1)) * (1.0 / math.sqrt(k.size(-1)))
        att = att.masked_fill(self.mask[:, :, S - T : S, :S] == 0, float("-inf"))
        y = (F.softmax(att, dim=-1) @ v).transpose(1, 2).contiguous().view(B, T, C)
        x = x + self.proj(y)
        return x + self.mlp(self.ln2(x)), (k, v)


class GPT(nn.Module):
    def __init__(self, words=11, width=8, context=24, layers=1):
        super().__init__()
        self.wte, self.wpe = nn.Embedding(words, width), nn.Embedding(context, width)
        self.blocks = nn.ModuleList([Block(width, 2, context) for _ in range(layers)])
        self.ln, self.head = nn.LayerNorm(width), nn.Linear(width, words, bias=False)
        self.head.weight = self.wte.weight
        self.apply(self._init_weights)

    def _init_weights(self, module):
        if isinstance(module, nn.Linear | nn.Embedding):
            module.weight.data.normal_(mean=0.0, std=0.2)

    def forward(self, idx, cache=None):
        start = 0 if cache is None else cache[0][0].size(-2)
        pos = hz.arange(start, start + idx.size(1), dtype=hz.long, device=idx.device)
        x = self.wte(idx) + self.wpe(pos)
        presents = []
        for i, block in enumerate(self.blocks):
            x, present = block(x, cache[i] if cache else None)
            presents.append(present)
        return self.head(self.ln(x)), presents

    def loss(self, idx):
        logits, _ = self(idx[:, :-1])
        return F.cross_entropy(logits.view(-1, logits.size(-1)), idx[:, 1:].reshape(-1))

    @hz.no_grad()
    def generate(self, idx, new_tokens, top_k, temperature):
        cache = None
        for _ in range(new_tokens):
            logits, cache = self(idx if cache is None else idx[:, -1:], cache)
            logits = logits[:, -1, :] / temperature
            v, _ = hz.topk(logits, min(top_k, logits.size(-1)))
            logits[logits < v[:, [-1]]] = -float("inf")
            token = hz.multinomial(F.softmax(logits, dim=-1), num_samples=1)
            idx = hz.cat((idx, token), dim=1)
            if (token == 0).all():
                break
        return idx


class Tagger(nn.Module):
    def __init__(self, words=13, tags=4):
        super().__init__()
        self.embed = nn.Embedding(words, 6, padding_idx=0)
        self.lstm = nn.LSTM(6, 4, bidirectional=True, batch_first=True)
        self.emit = nn.Linear(8, tags)
        self.start = nn.Parameter(hz.empty(tags).uniform_(-0.1, 0.1))
        self.transitions = nn.Parameter(hz.randn(tags, tags))

    def forward(self, words):
        return self.emit(self.lstm(self.embed(words))[0]).transpose(0, 1)

    def loss(self, words, tags):
        emissions, tags, mask = self(words), tags.t(), words.ne(0).t()
        length, batch = tags.shape
        rows = hz.arange(batch)
        gold = self.start[tags[0]]
        gold += emissions[0, rows, tags[0]]
        alpha = self.start + emissions[0]
        for t in range(1, length):
            gold += (self.transitions[tags[t - 1], tags[t]] + emissions[t, rows, tags[t]]) * mask[t]
            paths = alpha.unsqueeze(2) + self.transitions + emissions[t].unsqueeze(1)
            alpha = hz.where(mask[t].unsqueeze(1), hz.logsumexp(paths, dim=1), alpha)
        return (hz.logsumexp(alpha, dim=1) - gold).mean()

    def decode(self, sentence):
        emissions = self(sentence[None]).squeeze(1)
        score, history = self.start + emissions[0], []
        for emission in emissions[1:]:
            score, previous = (score.unsqueeze(1) + self.transitions).max(dim=0)
            score = score + emission
            history.append(previous)
        path = [score.argmax().item()]
        for previous in reversed(history):
            path.append(previous[path[-1]].item())
        path.reverse()
        return score.max(), hz.tensor(path)
