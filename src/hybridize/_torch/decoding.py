"""The loop that writes text with a causal language model. It is only ever interpreted."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from hybridize._array.generator import mix, unit
from hybridize._ir import dtypes
from hybridize._ops import creation, movement
from hybridize._ops.elementwise import where
from hybridize._ops.tensor import Tensor


def sample(logits: Tensor, temperature: float, top_p: float, state: Tensor) -> Tensor:
    """A token from the likeliest ones that together have a probability of `top_p`.

    That needs no sort. A draw from outside this set rules out every token that is no likelier, and
    is repeated, so each token in the set keeps its odds. `state` is a uint64 that counts the draws.
    """
    weights = ((logits - logits.max()).astype(dtypes.float64) / temperature).exp()
    wanted = top_p * weights.sum()
    while True:
        state += 1
        running = weights.cumsum(0)
        token = (running > unit(mix(state), dtypes.float64) * running[-1]).argmax()
        weights = where(weights > weights[token], weights, 0)
        if weights.sum() <= wanted:
            return token


@dataclass(eq=False)
class Decoder:
    model: Any
    # The argument and the result that hold the cache. Without one, each step reads the whole text.
    cache_name: str | None
    options: dict[str, Any]
    ends: tuple[int, ...]
    context: int | None

    def step(self, ids: Tensor, cache: Any) -> tuple[Tensor, Any]:
        """The logits after the last of these ids, and the cache with them."""
        if self.cache_name is None:
            return self.model(input_ids=ids, **self.options).logits[0, -1], None
        outputs = self.model(input_ids=ids, **{self.cache_name: cache}, **self.options)
        return outputs.logits[0, -1], outputs[self.cache_name]

    def generate(
        self, ids: Tensor, max_new_tokens: int, temperature: float, top_p: float, seed: int
    ) -> Iterator[int]:
        assert len(ids) > 0, "The prompt has no tokens."
        assert temperature >= 0 and 0 <= top_p <= 1, "temperature or top_p is out of range."
        if self.context is not None:
            assert len(ids) <= self.context, "The prompt is longer than the model's context."
            max_new_tokens = min(max_new_tokens, self.context - len(ids))
        state = mix(creation.number(seed, dtypes.int64).astype(dtypes.uint64))
        ids = ids.reshape(1, max(len(ids), 1))  # which spares the model's tests for an empty cache
        logits, cache = self.step(ids, None)
        for count in range(1, max_new_tokens + 1):
            token = sample(logits, temperature, top_p, state) if temperature else logits.argmax()
            if token.item() in self.ends:
                break
            yield token.item()
            # Outside any branch, the caches have one holder, and so grow in place.
            if count == max_new_tokens:
                break
            new = token.reshape(1, 1)
            ids = new if self.cache_name else movement.concat([ids, new], 1)
            logits, cache = self.step(ids, cache)
