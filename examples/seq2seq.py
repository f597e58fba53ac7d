"""A sequence-to-sequence model with attention learns to reverse strings of digits.

It trains on ragged batches with teacher forcing, and decodes with a `while` loop. Each of the two
is one graph, whatever the lengths.

    python examples/seq2seq.py
"""

import numpy as np

import hybridize as hz
from hybridize import data, nn, optim
from hybridize.nn.utils.rnn import pad_sequence

START, END, PAD = 10, 11, 12
TOKENS, WIDTH = 13, 32


class Reverser(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(TOKENS, WIDTH)
        self.encoder = nn.GRU(WIDTH, WIDTH // 2, batch_first=True, bidirectional=True)
        self.cell = nn.GRUCell(2 * WIDTH, WIDTH)
        self.out = nn.Linear(2 * WIDTH, TOKENS)

    def encode(self, source):
        """The encoder's outputs, where they are real, and the decoder's first state."""
        real = source != PAD
        memory, last = self.encoder(self.embed(source), lengths=real.sum(axis=1))
        return memory, real, hz.concat([last[0], last[1]], axis=1)

    def advance(self, token, state, context, memory, real):
        state = self.cell(hz.concat([self.embed(token), context], axis=1), state)
        scores = hz.where(real, (memory * state[:, None]).sum(axis=2), -1e9)
        context = (nn.functional.softmax(scores, dim=1)[:, :, None] * memory).sum(axis=1)
        return self.out(hz.concat([state, context], axis=1)), state, context

    def forward(self, source, given):
        """The scores of each next token, when the right ones are `given`."""
        memory, real, state = self.encode(source)
        context, outputs = hz.zeros_like(state), []
        for position in range(given.shape[1]):
            scores, state, context = self.advance(given[:, position], state, context, memory, real)
            outputs.append(scores)
        return hz.stack(outputs, axis=2)

    def decode(self, digits):
        memory, real, state = self.encode(digits[None])
        context, tokens = hz.zeros_like(state), [hz.tensor(START)]
        while tokens[-1] != END and len(tokens) < 20:
            scores, state, context = self.advance(tokens[-1][None], state, context, memory, real)
            tokens.append(scores[0].argmax())
        return hz.stack(tokens)[1:-1]


def collate(strings):
    sources = [hz.tensor(digits) for digits in strings]
    targets = [hz.tensor([START, *digits[::-1], END]) for digits in strings]
    return [pad_sequence(rows, batch_first=True, padding_value=PAD) for rows in (sources, targets)]


def main(batches=600):
    hz.manual_seed(0)
    rng = np.random.default_rng(0)
    strings = [
        rng.integers(10, size=rng.integers(1, 8)).tolist() for _ in range(batches * 32 + 100)
    ]
    loader = data.DataLoader(strings[100:], batch_size=32, collate_fn=collate)
    model = Reverser()
    optimizer = optim.Adam(model.parameters(), lr=0.01)
    schedule = optim.lr_scheduler.CosineAnnealingLR(optimizer, len(loader))

    @hz.to_static
    def step(source, target):
        optimizer.zero_grad()
        scores = model(source, target[:, :-1])
        loss = nn.functional.cross_entropy(scores, target[:, 1:], ignore_index=PAD)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        return loss

    for number, batch in enumerate(loader, 1):
        loss = step(*batch)
        schedule.step()
        if number % 100 == 0:
            print(f"batch {number}: loss {loss:.3f}")

    decode = hz.to_static(model.decode)
    correct = sum(decode(hz.tensor(digits)).tolist() == digits[::-1] for digits in strings[:100])
    print(f"{strings[0]} -> {decode(hz.tensor(strings[0])).tolist()}")
    print(f"{correct} of 100 reversed, with {step.captures + decode.captures} graphs")


if __name__ == "__main__":
    main()
