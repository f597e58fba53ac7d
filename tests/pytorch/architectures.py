"""Architectures of `transformers` and `timm`, built small, against PyTorch.

`python tests/pytorch/architectures.py [--native] [--save FOLDER] [NAME...]` checks each at two sizes
with one capture. `python tests/pytorch/saved_models.py FOLDER` then checks the files without PyTorch.
"""

import argparse
import contextlib
import functools
import importlib.abc
import importlib.util
import sys
import time
import traceback
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from torch_agreement import assert_same, without_compiler

import hybridize as hz
from hybridize._trees import named_leaves

SMALL = {
    **dict.fromkeys(("hidden_size", "d_model", "n_embd", "dim", "embedding_size"), 32),
    **dict.fromkeys(("intermediate_size", "d_ff", "hidden_dim", "ffn_dim", "ffn_hidden_size"), 48),
    **dict.fromkeys(("encoder_ffn_dim", "decoder_ffn_dim", "moe_intermediate_size"), 48),
    **dict.fromkeys(("num_hidden_layers", "num_layers", "n_layer", "n_layers"), 2),
    **dict.fromkeys(("encoder_layers", "decoder_layers", "num_decoder_layers"), 2),
    **dict.fromkeys(("num_attention_heads", "num_heads", "n_head", "n_heads"), 4),
    **dict.fromkeys(("encoder_attention_heads", "decoder_attention_heads"), 4),
    **dict.fromkeys(("head_dim", "d_kv"), 8),
    **dict.fromkeys(("num_local_experts", "num_experts"), 4),
    **{"num_key_value_heads": 2, "num_experts_per_tok": 2, "vocab_size": 100},
    **{"pad_token_id": 1, "bos_token_id": 0, "eos_token_id": 2},
}


def tokens(batch, length):
    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[1:, length - 2 :] = 0
    return {"input_ids": torch.randint(3, 100, (batch, length)), "attention_mask": mask}


def text(size):
    return tokens(size, 4 + 3 * size)


def two_texts(size):
    return text(size) | {"decoder_input_ids": torch.randint(3, 100, (size, 2 + size))}


def pixels(size, side=32):
    return {"pixel_values": torch.randn(size, 3, side, side)}


def any_pixels(size):
    return pixels(size, 32 * size)


def sound(size):
    return {"input_values": torch.randn(size, 400 * size)}


def spectra(size):
    ids = torch.randint(3, 100, (size, 2 + size))
    return {"input_features": torch.randn(size, 8, 20), "decoder_input_ids": ids}


def _each(names, inputs, **settings):
    return dict.fromkeys(names.split(), (inputs, settings))


STAGES = {"depths": [1, 1], "hidden_sizes": [16, 32]}
WAVES = {"conv_dim": [16, 16], "conv_stride": [5, 4], "conv_kernel": [10, 8]}
TRANSFORMERS = {
    **_each("bert roberta xlm-roberta distilbert electra albert mpnet deberta-v2 ernie", text),
    **_each("modernbert roformer gpt2 gpt_neox opt bloom llama mistral qwen2 qwen3", text),
    **_each("gemma gemma2 phi phi3 olmo stablelm starcoder2 granite cohere", text),
    **_each("gptj", text, rotary_dim=4),
    **_each("mixtral qwen3_moe", text),
    **_each("t5 mt5 bart mbart marian pegasus m2m_100", two_texts),
    **_each("vit deit beit dinov2", pixels, image_size=32, patch_size=8),
    **_each(
        "swin", pixels, image_size=32, embed_dim=16, depths=[2, 2], num_heads=[2, 4], window_size=4
    ),
    **_each("resnet", any_pixels, **STAGES),
    **_each("convnext convnextv2", any_pixels, num_stages=2, **STAGES),
    **_each("mobilenet_v2", any_pixels, depth_multiplier=0.25),
    **_each("wav2vec2 hubert wavlm", sound, **WAVES),
    **_each("whisper", spectra, num_mel_bins=8, max_source_positions=10),
}
TIMM = """
    resnet18 resnext26ts seresnet18 densenet121 vgg11_bn mobilenetv2_035 mobilenetv3_small_050
    efficientnet_b0 tf_efficientnet_b0 regnety_002 ghostnet_050 repvgg_a0 nf_resnet26 convnext_atto
    convnextv2_atto poolformer_s12 edgenext_xx_small mobilevit_xxs vit_tiny_patch16_224
    deit_tiny_distilled_patch16_224 eva02_tiny_patch14_224 swin_tiny_patch4_window7_224 pvt_v2_b0
    levit_128s mixer_s32_224 xcit_nano_12_p16_224
"""


def from_transformers(name, maker="AutoModel"):
    import transformers

    inputs, settings = TRANSFORMERS[name]
    usual = transformers.AutoConfig.for_model(name).to_dict()
    small = {key: value for key, value in SMALL.items() if key in usual} | {
        "decoder_start_token_id": 0
    }
    config = transformers.AutoConfig.for_model(name, **small | settings)
    return getattr(transformers, maker).from_config(config).eval(), inputs


class _BlankTorchvision(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """timm imports torchvision, for its data pipelines alone."""

    def find_spec(self, name, *unused):
        is_wanted = name.partition(".")[0] == "torchvision"
        return importlib.util.spec_from_loader(name, self, is_package=True) if is_wanted else None

    def exec_module(self, module):
        module.__file__ = __file__
        module.InterpolationMode = mock.Mock()
        module.__getattr__ = lambda name: type(name, (), {})


@functools.cache
def imported_timm():
    with mock.patch.object(sys, "meta_path", [*sys.meta_path, _BlankTorchvision()]):
        import timm
    for name, module in list(sys.modules.items()):
        if name.startswith("torchvision") and module.__file__ == __file__:
            del sys.modules[name]  # or transformers would take it for the real one
    return timm


def from_timm(name):
    model = imported_timm().create_model(name, num_classes=10).eval()
    is_fixed = model.default_cfg.get("fixed_input_size")
    side = model.default_cfg["input_size"][-1]
    return model, lambda size: {
        "x": torch.randn(size, 3, *[side if is_fixed else 32 + 32 * size] * 2)
    }


def arrays_in(value):
    if hasattr(value, "__dict__") and not isinstance(value, torch.Tensor | dict):
        value = vars(value)
    return [leaf for _, leaf in named_leaves(value, "") if isinstance(leaf, torch.Tensor)]


def check(name, native=False, folder=None):
    torch.manual_seed(0)
    model, inputs = from_transformers(name) if name in TRANSFORMERS else from_timm(name)
    static, recorded = hz.to_static(model), {}
    with torch.no_grad(), contextlib.nullcontext() if native else without_compiler():
        for size in (1, 2):
            given = inputs(size)
            expected = model(**given)
            first = arrays_in(expected)[0]
            assert_same(static(**given), expected, rtol=1e-4, atol=1e-4 * float(first.abs().max()))
            recorded |= {f"{size} {key}": value.numpy() for key, value in given.items()}
            recorded[str(size)] = first.numpy()
    assert static.captures == 1, f"{static.captures} captures"
    if folder is not None:
        hz.save(static, folder / f"{name}.hz")
        np.savez(folder / f"{name}.npz", **recorded)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="*", default=[*TRANSFORMERS, *TIMM.split()])
    parser.add_argument("--native", action="store_true")
    parser.add_argument("--save", type=Path)
    options, failures = parser.parse_args(), 0
    for name in options.names:
        started = time.process_time()
        try:
            check(name, options.native, options.save)
            print(f"{name}: equal, {time.process_time() - started:.1f} s", flush=True)
        except Exception as error:
            failures += 1
            frames = traceback.extract_tb((error.__cause__ or error).__traceback__)[-4:]
            places = " ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in frames)
            print(f"{name}: {type(error).__name__}: {str(error)[:600]} ({places})", flush=True)
    sys.exit(bool(failures))
