"""A causal language model of `transformers`, as the parts of a text model."""

from __future__ import annotations

import inspect
import json
from typing import Any

import torch
import transformers

from hybridize._capture.spec import InputSpec
from hybridize._errors import ArgumentError
from hybridize._torch.decoding import Decoder

# Any numbers will do: those that are arguments stay inputs.
INPUTS = [InputSpec(["length"], "int64"), 1, 1.0, 1.0, 0]
_CACHE_NAMES = ("cache", "past_key_values", "cache_params", "state")
_CONTEXT_NAMES = ("max_position_embeddings", "max_seq_len", "max_target_positions")


def load(name: str) -> tuple[Decoder, dict[str, bytes]]:
    """The decoder and its assets, from a folder or the hub. No code from there is run."""
    config = _pretrained(transformers.AutoConfig, name, "configuration")
    is_causal = type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
    if not is_causal or config.is_encoder_decoder:
        raise ArgumentError(
            f"{name} is a {config.model_type} model, not a causal language model. Save it from "
            "Python, with hz.save."
        )
    tokenizer = _tokenizer(name)
    model = _pretrained(transformers.AutoModelForCausalLM, name, "weights", dtype=torch.float32)
    decoder = decoder_of(model.eval(), tokenizer.eos_token_id)
    return decoder, _assets(tokenizer, decoder)


def _pretrained(kind: Any, name: str, what: str, **options: Any) -> Any:
    try:
        return kind.from_pretrained(name, trust_remote_code=False, **options)
    except Exception as error:  # the hub's and each format's own classes
        reason = str(error).strip().partition("\n")[0]
        raise ArgumentError(f"Cannot read the {what} of {name}: {reason}") from None


def _tokenizer(name: str) -> Any:
    tokenizer = _pretrained(transformers.AutoTokenizer, name, "tokenizer")
    # Without its files, a tokenizer is made up of the special tokens alone.
    has_words = set(tokenizer.get_vocab()).difference(tokenizer.all_special_tokens)
    if not has_words or not hasattr(tokenizer, "backend_tokenizer"):
        raise ArgumentError(f"{name} has no tokenizer. Put its tokenizer.json beside the weights.")
    return tokenizer


def decoder_of(model: Any, end: int | None = None) -> Decoder:
    """`end` serves if the model does not say which tokens end a text."""
    config = model.config.get_text_config(decoder=True)
    limits = (getattr(config, name, None) for name in _CONTEXT_NAMES)
    context = next((limit for limit in limits if isinstance(limit, int) and limit > 0), None)
    ends = model.generation_config.eos_token_id
    ends = end if ends is None else ends
    ends = () if ends is None else (ends,) if isinstance(ends, int) else tuple(ends)
    parameters = inspect.signature(model.forward).parameters
    options = {"logits_to_keep": 1} if "logits_to_keep" in parameters else {}
    plain = Decoder(model, None, options | {"use_cache": False}, ends, context)
    for name in filter(parameters.__contains__, _CACHE_NAMES):
        cached = Decoder(model, name, options | {"use_cache": True}, ends, context)
        if _agree(cached, plain):
            return cached
    return plain


def _agree(cached: Any, plain: Any) -> bool:
    """Whether ids and a cache are all that a step needs. Some models must be told positions too."""
    ids = torch.arange(3, 7)[None]
    with torch.no_grad():
        expected, _ = plain.step(ids, None)
        try:
            found, _ = cached.step(ids[:, -1:], cached.step(ids[:, :-1], None)[1])
        except Exception:
            return False
    return bool((found - expected).abs().max() <= 1e-3 * expected.abs().max())


def _assets(tokenizer: Any, decoder: Decoder) -> dict[str, bytes]:
    templates = tokenizer.chat_template
    template = templates.get("default") if isinstance(templates, dict) else templates
    documents = {
        "tokenizer_config.json": {**tokenizer.special_tokens_map, "chat_template": template},
        "config.json": {"max_position_embeddings": decoder.context, "eos_token_id": decoder.ends},
    }
    assets = {name: json.dumps(document).encode() for name, document in documents.items()}
    return assets | {"tokenizer.json": tokenizer.backend_tokenizer.to_str().encode()}
