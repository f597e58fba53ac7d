"""Seeded random programs, and their comparison between imperative and captured runs.

    python tests/capture/random_programs.py 0 10000

All tensors hold small integers, so the two runs must agree exactly: on the result, on what is
printed, on the outside state that is left behind, and on the type of any exception.
"""

import contextlib
import io
import linecache
import random
import sys
from collections import Counter
from unittest import mock

import numpy as np

import hybridize as hz
from hybridize._ops.replay import evaluate_graph
from hybridize._ops.verifier import verify
from hybridize._runtime import runner

PRELUDE = """
class Box:
    def __init__(self, value):
        self.value = value
    def add(self, amount):
        self.value = (self.value + amount) % 11
        return self.value
    def __enter__(self):
        self.value += 1
    def __exit__(self, *error):
        self.value = self.value * 2 % 11

def evens(items):
    for item in items:
        if item % 2 == 0:
            yield item

def clipped(number, limit=4):
    if number > limit:
        return limit
    return number

state, log = Box(0), []

def program(x, y):
    a, b, c = 0, 1, int(y)
    t, u = y * 1, x.sum()
    v, w = x * 1, x + 1
    p, q = [1, 2], []
    ts = [y + 1]
    table, box, other = {"k": 0}, Box(2), Box(3)
    maybe, ticks = None, iter([1, 2, 3, 4])
    def bump(amount):
        nonlocal c
        c = (c + amount) % 9
        return c
"""
RESULTS = [
    "a",
    "b",
    "c",
    "t",
    "u",
    "v",
    "w",
    "p",
    "q",
    "ts",
    "table",
    "box.value",
    "other.value",
    "maybe",
]


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.names = 0

    def pick(self, *options):
        return self.fill(self.random.choice(options))

    def fill(self, template):
        """Replace each of $N (number), $T (0-d tensor), $C (condition) and so on."""
        head, found, tail = template.partition("$")
        if not found:
            return template
        self.depth += 1
        part = getattr(self, f"write_{tail[0]}")()
        self.depth -= 1
        return head + part + self.fill(tail[1:])

    depth = 0

    def write_K(self):
        return str(self.random.randint(0, 4))

    def write_n(self):
        return self.pick("a", "b", "c")

    def write_t(self):
        return self.pick("t", "u")

    def write_v(self):
        return self.pick("v", "w")

    def write_l(self):
        return self.pick("p", "q")

    def write_o(self):
        return self.pick("box", "other", "box", "other", "state")

    def write_N(self):
        if self.depth > 2:
            return self.pick("$K", "$n")
        return self.pick(
            "$K", "$n", "$n", "($N + $N) % 7", "($N * $N - $K) % 5", "int($T)", "len($l)",
            "len($v)", "$o.value", "table['k']", "table.get('j', 3)", "($N if $C else $N)",
            "min($N, $N)", "clipped($N)", "bump($N)", "$o.add($N)", "sum($l) % 7",
            "($l[-1] if $l else 0)", "next(ticks, 0)", "(maybe or $K)", "len(ts)",
            "sum(i for i in range($N) if i != $N) % 7", "max($l, default=1)", "(3, 1, 2)[$N % 3]",
        )  # fmt: skip

    def write_T(self):
        if self.depth > 2:
            return self.pick("t", "u", "y")
        return self.pick(
            "$t", "y", "($T + $N) % 7", "($T * $T) % 5", "$v.sum() % 7", "($T if $C else $T)",
            "$v[$N % len(x)]", "ts[-1] + 0", "hz.stack(ts).sum() % 7", "$v[$v > $K].sum() % 7",
        )  # fmt: skip

    def write_C(self):
        if self.depth > 2:
            return self.pick("$t > $K", "$n < $K")
        return self.pick(
            "$T > $K", "$T % 2 == 0", "$T < $T", "$N < $N", "$N == $K", "len(x) > $K",
            "not $C", "($C and $C)", "($C or $C)", "$K <= $T < $N", "maybe is None",
            "$N in $l", "'j' in table", "any(i > $K for i in $v)", "bool($l)",
        )  # fmt: skip

    def simple(self):
        return self.pick(
            "$n = $N", "$n = $N", "$n += $K", "a, b = b, $N", "$t = $T + 0", "$t = $T",
            "t, u = u, t", "$t += $K", "$v = ($v + $T) % 7", "v, w = w, v", "$v[$N % len(x)] = $T",
            "$v[:$N] += 1", "$v = hz.concat([$v[:4], x[:1]])", "w = v", "$l.append($N)",
            "$l.append($N)", "$l and $l.pop()", "$l = [i + 1 for i in $l if i < $N]", "q = p",
            "$l = $l[$K:] + [$N]", "$l.insert($K, $N)", "ts.append($T + 0)", "ts[0] = $T + 0",
            "table['k'] = $N", "table['j'] = $N", "table.pop('j', None)", "$o.value = $N",
            "other = box", "box = Box($N)", "$o.add($N)", "maybe = $N", "maybe = None",
            "bump($N)", "log.append($N)", "print($N, f'{$t:3d}')", "assert $C or $C or $C",
            "$n = $l[$K]", "late = $N",
        )  # fmt: skip

    def jump(self, in_loop):
        exits = ["return $n, $t, $l", "raise KeyError('stop')", "$n = late"]
        return self.pick(*exits, *(["break", "continue"] * 3 if in_loop else []))

    def block(self, depth, in_loop):
        lines = []
        for _ in range(self.random.randint(1, 3) + (0 if depth else 2)):
            is_simple = self.random.random() < 0.45 + 0.2 * depth
            lines += [self.simple()] if is_simple else self.compound(depth + 1, in_loop)
        return lines

    def compound(self, depth, in_loop):
        def suite(header, lines):
            return [self.fill(header), *(f"    {line}" for line in lines)]

        def body(looping=in_loop):
            return self.block(depth, looping)

        kind = self.random.choice(
            ["if", "if", "if", "jump", "jump", "for", "for", "while", "with", "try"]
        )
        otherwise = suite("else:", body()) if self.random.random() < 0.35 else []
        self.names += 1
        item = f"i{self.names}"
        if kind == "if":
            return suite("if $C:", body()) + otherwise
        if kind == "jump":
            return suite("if $C:", [self.simple(), self.jump(in_loop)]) + otherwise
        if kind == "with":
            return suite("with $o:", body())
        if kind == "try":
            ending = self.pick("except KeyError:", "finally:")
            return suite("try:", body()) + suite(ending, [self.simple()])
        if kind == "while":
            step = [f"{item} += 1", *body(True)]
            return [f"{item} = 0", *suite(f"while {item} < 3 and $C:", step), *otherwise]
        items = self.pick(
            "range($K)", "range($N % 4)", "range(len(x))", "x", "$l[:3]", "evens(x)", "(1, 2)",
            "reversed(range($N % 3))", "range(9)" if depth == 1 else "x[1:]",
        )  # fmt: skip
        first = self.pick(f"$n = int({item})", f"$t = ($t + {item}) % 7", "pass")
        return suite(f"for {item} in {items}:", [first, *body(True)]) + otherwise

    def program(self):
        lines = self.block(0, False)
        lines.append(f"return {', '.join(self.random.sample(RESULTS, 7))}")
        if not any("late =" in line for line in lines):
            lines = [line.replace("= late", "= 2") for line in lines]
        return PRELUDE + "".join(f"    {line}\n" for line in lines)


def load(source, name):
    linecache.cache[name] = (len(source), None, source.splitlines(True), name)
    names = {"hz": hz, "__name__": "random_program"}
    exec(compile(source, name, "exec"), names)
    return names


def plain(value):
    if isinstance(value, hz.Tensor):
        return "tensor", value.numpy().tolist()
    if isinstance(value, dict):
        return "dict", [(key, plain(item)) for key, item in value.items()]
    if isinstance(value, tuple | list):
        return type(value).__name__, [plain(item) for item in value]
    return type(value).__name__, value


def observe(function, names, x, y):
    """All that a call does. After an exception, only the exception and the output count."""
    names["state"].value, names["log"][:] = int(y) % 3, [0] * len(x)
    arguments, printed = (hz.tensor(x), hz.tensor(y)), io.StringIO()
    try:
        with contextlib.redirect_stdout(printed):
            result = function(*arguments)
    except hz.CaptureError:
        raise
    except (AssertionError, ArithmeticError, LookupError, NameError, ValueError) as error:
        return type(error).__name__, printed.getvalue()
    return plain((result, arguments, names["state"].value, names["log"])), printed.getvalue()


def compare(seed):
    """ "equal" or "refused". A difference raises AssertionError."""
    source, rng = Writer(seed).program(), np.random.default_rng(seed)
    names = load(source, f"<random program {seed}>")
    static = hz.to_static(names["program"])
    for size in (3, 1, 4, 2):
        x, y = rng.integers(0, 6, size), np.array(rng.integers(0, 6))
        expected = observe(names["program"], names, x, y)
        try:
            found = observe(static, names, x, y)
        except hz.CaptureError as refusal:
            assert refusal.__cause__ is None, source  # a fault of the interpreter
            return "refused"
        assert found == expected, f"{source}\nx={x}, y={y}\n{expected}\n{found}"
    return "equal"


class Evaluated:
    """Runs a graph with NumPy, which is quicker than compiling it for four calls."""

    def __init__(self, graph, *options):
        verify(graph)
        self.graph = graph

    def __call__(self, arrays, *options):
        return evaluate_graph(self.graph, arrays)


def without_compiler():
    return mock.patch.object(runner, "Executable", Evaluated)


if __name__ == "__main__":
    outcomes = Counter()
    with contextlib.nullcontext() if "--native" in sys.argv else without_compiler():
        for seed in range(int(sys.argv[1]), int(sys.argv[2])):
            try:
                outcomes[compare(seed)] += 1
            except Exception as error:
                outcomes["different"] += 1
                print(f"seed {seed}: {type(error).__name__}: {str(error)[-300:]}", flush=True)
    print(dict(outcomes))
    sys.exit("different" in outcomes)
