"""A loaded text model: from a prompt to the inputs of its graph, and from its tokens to text."""

from __future__ import annotations

import functools
import json
import secrets
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from hybridize._errors import ArgumentError, UnsupportedError
from hybridize._formats.running.module import EntryPoint
from hybridize._formats.untrusted_files import format_error
from hybridize._ops.op import Array
from hybridize._text.settings import Settings, TextError
from hybridize._text.writing import Writing

if TYPE_CHECKING:
    from hybridize._text.templates import ChatTemplate

TOKENIZER = "tokenizer.json"
NEEDS_PACKAGES = "Text models need more packages: pip install 'hybridize[text]'."
_SETTINGS = ("max_new_tokens", "temperature", "top_p", "seed")
_DEFAULT_CONTEXT = 8192
# No text has so many characters for each token, so one that would need them is not even tokenized.
_MOST_CHARACTERS = 100


class Job(NamedTuple):
    inputs: list[Array]
    prompt_tokens: int
    writing: Writing


def why_not_text(point: EntryPoint) -> str | None:
    """What keeps an entry point from being that of a text model."""
    if TOKENIZER not in point.model.assets:
        return f"it has no {TOKENIZER} among its assets"
    if not point.is_generator or [spec.dtype.kind for spec in point.outputs] not in (["i"], ["u"]):
        return f"{point.name} does not yield token ids"
    specs = point.inputs
    if not specs or specs[0].dtype.kind != "i" or len(specs[0].shape) not in (1, 2):
        return f"the first input of {point.name} is not a row of token ids"
    if any(spec.name not in _SETTINGS or spec.shape for spec in specs[1:]):
        return f"after the ids, {point.name} may take only the numbers {', '.join(_SETTINGS)}"
    return None


class TextModel:
    def __init__(self, point: EntryPoint) -> None:
        self._source, self._assets = point.model._program.model.source, point.model.assets
        if reason := why_not_text(point):
            raise ArgumentError(
                f"{self._source} is not a text model: {reason}. Make one with hybridize convert."
            )
        self._inputs = point.inputs
        self._tokenizer = self._read_tokenizer()
        self._tokenizer_config = self._document("tokenizer_config.json")
        config = self._document("config.json") | self._document("generation_config.json")
        context = config.get("max_position_embeddings") or config.get("n_positions")
        self.context: int = context if type(context) is int else _DEFAULT_CONTEXT
        ends = config.get("eos_token_id")
        self._ends: list[Any] = ends if isinstance(ends, list) else [ends]

    def _read_tokenizer(self) -> Any:
        try:
            from tokenizers import Tokenizer
        except ModuleNotFoundError:
            raise UnsupportedError(NEEDS_PACKAGES) from None
        try:
            tokenizer = Tokenizer.from_buffer(self._assets[TOKENIZER])
        except ValueError as error:
            raise format_error(self._source, f"its {TOKENIZER} is not valid ({error}).") from None
        tokenizer.no_truncation()
        tokenizer.no_padding()
        return tokenizer

    def _document(self, name: str) -> dict[str, Any]:
        try:
            return {**json.loads(self._assets.get(name, b"{}"))}
        except (ValueError, TypeError, RecursionError):
            raise format_error(self._source, f"its {name} is not a JSON object.") from None

    @property
    def chat_source(self) -> str | None:
        own = self._assets.get("chat_template.jinja", b"").decode(errors="replace")
        source = own or self._tokenizer_config.get("chat_template")
        return source if isinstance(source, str) else None

    @functools.cached_property
    def _template(self) -> ChatTemplate:
        if not self.chat_source:
            raise TextError(
                "This model has no chat template. Give it a plain prompt to complete.", "messages"
            )
        try:
            from hybridize._text.templates import ChatTemplate
        except ModuleNotFoundError:
            raise UnsupportedError(NEEDS_PACKAGES) from None
        tokens = {
            name: token.get("content", "") if isinstance(token, dict) else token
            for name, token in self._tokenizer_config.items()
            if name.endswith("_token") and isinstance(token, str | dict)
        }
        return ChatTemplate(self.chat_source, tokens)

    def chat(self, messages: Sequence[Mapping[str, str]], settings: Settings) -> Job:
        """The assistant's next message, which may fill the context."""
        ids = self._encode(self._template.render(messages), adds_special_tokens=False)
        return self._job(ids, [], settings, self.context)

    def complete(self, prompt: str | list[int], settings: Settings, usual_count: int) -> Job:
        """What follows a prompt: at most `usual_count` tokens, unless the settings say."""
        if isinstance(prompt, str):
            prompt = self._encode(prompt, adds_special_tokens=True)
        elif not all(0 <= token < self._vocabulary for token in prompt):
            raise TextError(f"A token id must be from 0 to {self._vocabulary - 1}.", "prompt")
        return self._job(prompt, prompt, settings, usual_count)

    def smallest_inputs(self) -> list[Array]:
        return self._inputs_for([0], 1, Settings(temperature=0, seed=0))

    @functools.cached_property
    def _vocabulary(self) -> int:
        return int(self._tokenizer.get_vocab_size())

    def _encode(self, text: str, adds_special_tokens: bool) -> list[int]:
        if len(text) > _MOST_CHARACTERS * self.context:
            raise self._too_long(f"{len(text)} characters")
        try:
            text.encode()
        except UnicodeEncodeError:
            raise TextError("The prompt is not valid Unicode.", "prompt") from None
        return list(self._tokenizer.encode(text, add_special_tokens=adds_special_tokens).ids)

    def _too_long(self, size: str) -> TextError:
        message = f"The model's context holds {self.context} tokens, but the prompt has {size}"
        return TextError(f"{message}, and the answer needs room too. Shorten it.", "prompt", True)

    def _job(self, ids: list[int], before: list[int], settings: Settings, usual_count: int) -> Job:
        count = self._count(len(ids), settings.max_tokens, usual_count)
        taken = {spec.name for spec in self._inputs}
        # A model that has no such input is taken to be greedy.
        for name, neutral in (("temperature", 0), ("top_p", 1)):
            if name not in taken and getattr(settings, name) not in (None, neutral):
                raise TextError(f"This model takes no {name}. Leave it out.", name)
        writing = Writing(self._tokenizer.decode, before, count, self._ends, settings.stop)
        return Job(self._inputs_for(ids, count, settings), len(ids), writing)

    def _inputs_for(self, ids: list[int], count: int, settings: Settings) -> list[Array]:
        numbers: dict[str | None, Any] = {
            "max_new_tokens": count,
            "temperature": 1 if settings.temperature is None else settings.temperature,
            "top_p": 1 if settings.top_p is None else settings.top_p,
            "seed": secrets.randbits(63) if settings.seed is None else settings.seed,
        }
        first, *rest = self._inputs
        inputs = [np.array(ids, first.dtype, ndmin=len(first.shape))]
        return inputs + [np.array(numbers[spec.name]).astype(spec.dtype) for spec in rest]

    def _count(self, length: int, asked: int | None, usual: int) -> int:
        room = self.context - length
        if not length:
            raise TextError("The prompt has no tokens.", "prompt")
        if room < 1:
            raise self._too_long(f"{length} tokens")
        if asked is not None and asked > room:
            raise TextError(
                f"The model's context holds {self.context} tokens and the prompt has {length}, so "
                f"max_tokens can be at most {room}, not {asked}.",
                "max_tokens",
                is_too_long=True,
            )
        return asked or min(usual, room)
