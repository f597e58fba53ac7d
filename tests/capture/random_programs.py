"""Seeded random programs, and their comparison between imperative and captured runs.

    python tests/capture/random_programs.py 0 10000

All tensors hold small integers, so the two runs must agree exactly: on the result, on what is
printed, on the outside state that is left behind, and on the type of any exception. The arguments
may be one another or outside objects, and the outside state changes from call to call.
"""

import contextlib
import copy
import io
import linecache
import random
import sys
import types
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

class Marked(hz.Tensor):
    pass

class Options(dict):
    def __init__(self, **items):
        super().__init__(**items)
        self.__dict__ = self

def reset():
    global state, log, kept, spare, scale, config, options, settings
    state, log, scale = Box(0), [], 2
    kept, spare = hz.tensor([1, 2, 3]), hz.tensor([4, 0])
    config, options, settings = Box(1), Options(step=1), types.ModuleType("settings")
    config.tensor, config.array = hz.tensor([2, 5]), np.array([3, 1])

reset()

def program(x, y, z=None, items=None):
    global scale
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

# For a number, a 0-d tensor, a condition and a statement: those that use aliases and outside state.
OUTSIDE = {
    "N": (
        "scale", "config.value", "getattr(config, 'extra', 3)", "getattr(settings, 'level', 1)",
        "options.step", "options['step']", "int(config.array.sum() / 2)", "int(z[0])",
        "int(z.sum()) % 7", "len(items)", "getattr(z, 'mark', 0)", "{x: 1, kept: 2}[x]",
    ),
    "T": ("kept[0] % 7", "x[0] % 7", "config.tensor.sum() % 7", "(y + config.array)[0] % 7"),
    "C": (
        "x is z", "z is not kept", "x is kept", "z is config.tensor", "items is log",
        "hasattr(config, 'extra')", "isinstance(z, Marked)", "id(z) == id(x)",
        "any(z is known for known in (kept, spare))",
    ),
    "S": (
        "z[0] = $N", "z[0] = $N", "z += 1", "x[0] = $T", "kept[0] = $T", "items.append($N)",
        "config.tensor[0] = $T", "config.tensor = config.tensor + 1", "config.extra = $N",
        "vars(config).pop('extra', None)", "options['step'] = $N", "options.step = $N",
        "scale = $N", "settings.level = $N",
    ),
}  # fmt: skip
# What may happen between two calls. K is a small number.
CHANGES = (
    "scale = K", "config.value = K", "config.extra = K", "vars(config).pop('extra', None)",
    "config = copy.copy(config)", "config.tensor = hz.tensor([K, 1])", "config.tensor = kept",
    "config.array = np.array([K, 2])", "config.array[0] = K", "kept = hz.tensor([K, 1, 0])",
    "kept[0] = K", "kept, spare = spare, kept", "settings.level = K", "Box.extra = K",
    "vars(settings).pop('level', None)", "options['step'] = K", "log = []",
)  # fmt: skip
FIRST_ARGUMENTS = ("hz.tensor(X)",) * 5 + ("kept",)
THIRD_ARGUMENTS = (
    "x", "x", "kept", "config.tensor", "hz.tensor(X)", "hz.tensor(X)", "np.array(X)",
    "Marked(hz.tensor(X))",
)  # fmt: skip


class Writer:
    def __init__(self, seed, outside_share=0):
        self.random = random.Random(seed)
        self.names = 0
        self.outside_share = outside_share

    def pick(self, *options):
        return self.fill(self.random.choice(options))

    def outside(self, kind):
        if self.outside_share and self.random.random() < self.outside_share:
            return self.pick(*OUTSIDE[kind])
        return None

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
        return self.outside("N") or self.pick(
            "$K", "$n", "$n", "($N + $N) % 7", "($N * $N - $K) % 5", "int($T)", "len($l)",
            "len($v)", "$o.value", "table['k']", "table.get('j', 3)", "($N if $C else $N)",
            "min($N, $N)", "clipped($N)", "bump($N)", "$o.add($N)", "sum($l) % 7",
            "($l[-1] if $l else 0)", "next(ticks, 0)", "(maybe or $K)", "len(ts)",
            "sum(i for i in range($N) if i != $N) % 7", "max($l, default=1)", "(3, 1, 2)[$N % 3]",
        )  # fmt: skip

    def write_T(self):
        if self.depth > 2:
            return self.pick("t", "u", "y")
        return self.outside("T") or self.pick(
            "$t", "y", "($T + $N) % 7", "($T * $T) % 5", "$v.sum() % 7", "($T if $C else $T)",
            "$v[$N % len(x)]", "ts[-1] + 0", "hz.stack(ts).sum() % 7", "$v[$v > $K].sum() % 7",
        )  # fmt: skip

    def write_C(self):
        if self.depth > 2:
            return self.pick("$t > $K", "$n < $K")
        return self.outside("C") or self.pick(
            "$T > $K", "$T % 2 == 0", "$T < $T", "$N < $N", "$N == $K", "len(x) > $K",
            "not $C", "($C and $C)", "($C or $C)", "$K <= $T < $N", "maybe is None",
            "$N in $l", "'j' in table", "any(i > $K for i in $v)", "bool($l)",
        )  # fmt: skip

    def simple(self):
        return self.outside("S") or self.pick(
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
    names = {"copy": copy, "hz": hz, "np": np, "types": types, "__name__": "random_program"}
    exec(compile(source, name, "exec"), names)
    return names


def plain(value):
    if isinstance(value, hz.Tensor):
        return "tensor", value.numpy().tolist()
    if isinstance(value, np.ndarray):
        return "array", value.tolist()
    if isinstance(value, dict):
        return "dict", [(key, plain(item)) for key, item in value.items()]
    if isinstance(value, tuple | list):
        return type(value).__name__, [plain(item) for item in value]
    return type(value).__name__, value


def write_call(rng, size):
    """The lines that change the outside state before a call, and then make its arguments."""
    chosen = [str(rng.choice(CHANGES)) for _ in range(rng.integers(0, 3))]
    lines = [line.replace("K", str(rng.integers(0, 5))) for line in chosen]
    y = rng.integers(0, 6)
    lines += [f"state.value, log[:] = {y % 3}, [0] * {size}", f"y = hz.tensor({y})"]
    for name, options in (("x", FIRST_ARGUMENTS), ("z", THIRD_ARGUMENTS)):
        values = str(rng.integers(0, 6, size).tolist())
        lines.append(f"{name} = {str(rng.choice(options)).replace('X', values)}")
    if "Marked" in lines[-1] and rng.random() < 0.7:
        lines.append(f"z.mark = {rng.integers(0, 5)}")
    return "\n".join([*lines, f"items = {rng.choice(['log', '[1]', '[2]', '[3]'])}"])


def observe(function, names, call):
    """All that a call does. After an exception, only the exception and the output count."""
    exec(call, names)
    arguments, printed = [names[name] for name in ("x", "y", "z", "items")], io.StringIO()
    try:
        with contextlib.redirect_stdout(printed):
            result = function(*arguments)
    except hz.CaptureError:
        raise
    except (AssertionError, ArithmeticError, LookupError, NameError, ValueError) as error:
        names["reset"]()  # Python has kept the writes so far, and a graph has not
        return type(error).__name__, printed.getvalue()
    state = [names[name] for name in ("log", "kept", "spare", "scale", "options")]
    state += [sorted(vars(names[name]).items()) for name in ("state", "config")]
    state.append(getattr(names["settings"], "level", None))
    return plain((result, arguments, state)), printed.getvalue()


def compare(seed, outside_share=0.2):
    """ "equal" or "refused". A difference raises AssertionError."""
    source, rng = Writer(seed, outside_share).program(), np.random.default_rng(seed)
    imperative, captured = (load(source, f"<random program {seed}>") for _ in range(2))
    static = hz.to_static(captured["program"])
    calls = []
    for size in (3, 1, 4, 2, 3):
        calls.append(write_call(rng, size))
        expected = observe(imperative["program"], imperative, calls[-1])
        try:
            found = observe(static, captured, calls[-1])
        except hz.CaptureError as refusal:
            assert refusal.__cause__ is None, source  # a fault of the interpreter
            return "refused"
        assert found == expected, "\n\n".join([source, *calls, f"{expected}\n{found}"])
    return "equal"


class Evaluated:
    """Runs a graph with NumPy, which is quicker than compiling it for five calls."""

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
