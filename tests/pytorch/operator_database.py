"""Captures the samples of PyTorch's own operator database, and compares the results with PyTorch's.

    python tests/pytorch/operator_database.py --samples 5 add 'linalg.*' --variant gradient

An entry is right if no sample is wrong and at least one is not refused.
"""

import argparse
import collections
import contextlib
import copy
import fnmatch
import random
import sys
import warnings
from dataclasses import dataclass, field
from unittest import mock

import torch
from torch.testing._internal import common_methods_invocations as database
from torch.testing._internal import common_utils
from torch.testing._internal.common_device_type import precisionOverride, toleranceOverride
from torch.testing._internal.opinfo import core
from torch.utils._pytree import tree_leaves
from torch_agreement import assert_same, without_compiler

import hybridize as hz

DTYPES = (torch.float32, torch.int64, torch.bool)
# "numbers" passes every argument to the captured function, so that its numbers may be free too.
VARIANTS = ("function", "method", "in_place", "gradient", "numbers")
ENTRIES = {entry.full_name: entry for entry in database.op_db}


@dataclass
class Outcome:
    """What became of one entry's samples. The lists hold a description for each."""

    right: int = 0
    refused: list = field(default_factory=list)
    wrong: list = field(default_factory=list)
    faults: list = field(default_factory=list)

    @property
    def verdict(self):
        if self.wrong or self.faults:
            return "wrong" if self.wrong else "fault"
        if self.right:
            return "partly right" if self.refused else "right"
        return "refused" if self.refused else "without samples"


def _mapped(value, kind, change):
    if isinstance(value, kind):
        return change(value)
    if type(value) in (tuple, list):
        return type(value)([_mapped(item, kind, change) for item in value])
    if type(value) is dict:
        return {key: _mapped(item, kind, change) for key, item in value.items()}
    return value


def _as_function(operator, sample, numbers_are_free):
    """A function that runs the sample, and the arguments to call it with."""

    def parted(arguments):
        passed = {key: x for key, x in arguments.items() if numbers_are_free or _tensors(x)}
        return passed, {key: None if key in passed else x for key, x in arguments.items()}

    args, fixed_args = parted(dict(enumerate((sample.input, *sample.args))))
    keywords, fixed_keywords = parted(sample.kwargs)

    def function(args, keywords):
        return operator(*{**fixed_args, **args}.values(), **{**fixed_keywords, **keywords})

    return function, (args, keywords)


def _copied(tensor):
    """With the same strides."""
    made = copy.deepcopy(tensor.detach()) if tensor.layout == torch.strided else tensor.clone()
    return made.requires_grad_(tensor.requires_grad)


def _tensors(value):
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor)]


def _gradients(result, arguments):
    results = [x for x in _tensors(result) if x.requires_grad]
    inputs = [x for x in _tensors(arguments) if x.requires_grad]
    if not results:
        return [torch.zeros_like(x) for x in inputs]
    seeds = [torch.arange(1.0, x.numel() + 1).cos().reshape(x.shape).to(x.dtype) for x in results]
    return list(torch.autograd.grad(results, inputs, seeds, materialize_grads=True))


def _observed(function, arguments, with_gradients):
    """The result, the arguments afterwards, and the gradients."""
    arguments = _mapped(arguments, torch.Tensor, _copied)
    result = function(*arguments)
    dense = [x for x in _tensors(arguments) if x.layout == torch.strided]
    return result, dense, _gradients(result, arguments) if with_gradients else []


def _own_tolerance(entry, dtype):
    """The widest that PyTorch's tests allow this entry on a CPU, if wider than the default."""
    absolute, relative = [], []
    for group in entry.decorators:
        if getattr(group, "device_type", None) not in (None, "cpu"):
            continue
        if not getattr(group, "active_if", True):
            continue
        for decorator in getattr(group, "decorators", [group]):
            if isinstance(decorator, precisionOverride) and dtype in decorator.d:
                absolute.append(decorator.d[dtype])
            if isinstance(decorator, toleranceOverride) and dtype in decorator.d:
                absolute.append(decorator.d[dtype].atol)
                relative.append(decorator.d[dtype].rtol)
    if not absolute or not dtype.is_floating_point:
        return {}
    return {"atol": max(1e-5, *absolute), "rtol": max([1.3e-6, *relative])}


def _check_sample(outcome, entry, operator, sample, variant, tolerance):
    function, arguments = _as_function(operator, sample, variant == "numbers")
    state = torch.get_rng_state()
    try:
        expected = _observed(function, arguments, variant == "gradient")
    except Exception:
        return  # PyTorch has no answer, as for many samples in place
    is_arbitrary = "empty" in entry.name or not torch.equal(state, torch.get_rng_state())
    try:
        found = _observed(hz.to_static(function), arguments, variant == "gradient")
    except Exception as error:
        is_refusal = isinstance(error, hz.HybridizeError) and "a fault in" not in str(error)
        record = outcome.refused if is_refusal else outcome.faults
        record.append(f"{type(error).__name__}: {error}\n{sample.summary()}")
        return
    if is_arbitrary:
        found, expected = _mapped((found, expected), torch.Tensor, torch.zeros_like)
    try:
        assert_same(found, expected, **tolerance)
    except (AssertionError, ValueError) as error:
        outcome.wrong.append(f"{error}\n{sample.summary()}")
    else:
        outcome.right += 1


def _operator(entry, variant):
    if variant == "gradient" and not entry.supports_autograd:
        return None
    return {"method": entry.method_variant, "in_place": entry.inplace_variant}.get(
        variant, entry.op
    )


def _samples(entry, dtype, variant, cap, seed):
    samples = list(entry.sample_inputs("cpu", dtype, requires_grad=variant == "gradient"))
    if variant == "in_place":
        samples = [sample for sample in samples if not sample.broadcasts_input]
    return random.Random(seed).sample(samples, min(cap or len(samples), len(samples)))


def _unseeded(operator, *args, **keywords):
    """The database reseeds PyTorch around each random operator, which is no part of the operator."""
    return operator(*args, **keywords)


def check(name, cap=None, variant="function", *, seed=0, native=False, own_tolerance=True):
    """Try at most `cap` samples of each dtype."""
    entry = ENTRIES[name]
    outcome = Outcome()
    operator = _operator(entry, variant)
    dtypes = DTYPES[:1] if variant == "gradient" else DTYPES
    with (
        contextlib.nullcontext() if native else without_compiler(),
        mock.patch.object(database, "wrapper_set_seed", _unseeded),
        # These search the stack for a test of PyTorch's, which takes longer than a capture.
        mock.patch.object(common_utils, "extract_test_fn", lambda: None),
        mock.patch.object(core, "extract_test_fn", lambda: None),
        warnings.catch_warnings(action="ignore"),
    ):
        for dtype in dtypes:
            if operator is None or not entry.supports_dtype(dtype, "cpu"):
                continue
            tolerance = _own_tolerance(entry, dtype) if own_tolerance else {}
            for sample in _samples(entry, dtype, variant, cap, seed):
                _check_sample(outcome, entry, operator, sample, variant, tolerance)
    return outcome


def _report(name, outcome, shows_refusals):
    shown = {"wrong": outcome.wrong, "fault": outcome.faults}
    if shows_refusals:
        shown["refused"] = outcome.refused
    for kind, descriptions in shown.items():
        if descriptions:
            text = " ".join(descriptions[0].split())
            text = text if len(text) < 520 else f"{text[:300]} ... {text[-220:]}"
            print(f"{name}: {len(descriptions)} {kind}, {outcome.right} right: {text}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["*"], help="entries, or patterns for them")
    parser.add_argument("--samples", type=int, help="at most this many for each entry and dtype")
    parser.add_argument("--variant", choices=VARIANTS, nargs="+", default=["function"])
    parser.add_argument("--seed", type=int, default=0, help="decides which samples are taken")
    parser.add_argument("--native", action="store_true", help="compile, rather than use NumPy")
    parser.add_argument("--strict", action="store_true", help="ignore the entries' own tolerances")
    parser.add_argument("--refusals", action="store_true", help="show each entry's first refusal")
    options = parser.parse_args()
    names = [n for n in ENTRIES if any(fnmatch.fnmatchcase(n, p) for p in options.names)]
    settings = {"seed": options.seed, "native": options.native, "own_tolerance": not options.strict}
    has_failed = False
    for variant in options.variant:
        verdicts = collections.defaultdict(list)
        for name in names:
            outcome = check(name, options.samples, variant, **settings)
            verdicts[outcome.verdict].append(name)
            _report(name, outcome, options.refusals)
        for verdict, entries in sorted(verdicts.items()):
            print(f"{variant}, {verdict} ({len(entries)}): {' '.join(entries)}")
        has_failed |= "wrong" in verdicts or "fault" in verdicts
    return has_failed


if __name__ == "__main__":
    sys.exit(main())
