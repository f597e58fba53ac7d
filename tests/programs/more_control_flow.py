"""More imperative programs that must be captured whole, in the format of `control_flow.py`.

`case` describes each argument by its axes: "n" and "m" vary between inputs and digits are fixed.
A leading "i" makes it integers from 0 to 3, and a leading "b" makes it boolean.
"""

import collections
import contextlib
import dataclasses
import enum
import math
import zlib
from typing import NamedTuple

import numpy as np

xp = np

SETTINGS = [(4, 3, 1.0), (1, 2, 0.3), (6, 1, 2.0), (3, 5, 0.7)]


class Case(NamedTuple):
    name: str
    fn: object
    inputs: list
    grad: tuple


CASES = []


def draw(rng, spec, n, m, scale):
    shape = [{"n": n, "m": m}.get(axis) or int(axis) for axis in spec.lstrip("ib")]
    if spec.startswith("i"):
        return np.array(rng.randint(0, 4, shape), dtype=np.int64)
    if spec.startswith("b"):
        return np.array(rng.uniform(size=shape) < 0.5)
    return np.array(scale * rng.standard_normal(shape), dtype=np.float32)


def case(*specs):
    def register(fn):
        rng = np.random.RandomState(zlib.crc32(fn.__name__.encode()))
        inputs = [tuple(draw(rng, spec, *setting) for spec in specs) for setting in SETTINGS]
        grad = tuple(i for i, spec in enumerate(specs) if not spec.startswith(("i", "b")))
        CASES.append(Case(fn.__name__, fn, inputs, grad))
        return fn

    return register


def norm(x):
    return xp.sqrt(xp.sum(x * x))


@case("n")
def best_so_far(x):
    best, where = None, -1
    for i, v in enumerate(x):
        if best is None or v > best:
            best, where = v, i
    return best, where


def find(x, limit):
    for i, v in enumerate(x):
        if v > limit:
            return i
    return None


@case("n")
def helper_returns_optional(x):
    i = find(x, 0.4)
    return x[i] if i is not None else -x[0]


class Phase(enum.Enum):
    WARM = 1
    RUN = 2
    DONE = 3


@case("n")
def enum_machine(x):
    phase, total = Phase.WARM, x[0] * 0
    for v in x:
        match phase:
            case Phase.WARM:
                if v > 0:
                    phase = Phase.RUN
            case Phase.RUN:
                total = total + v
                if v < -0.5:
                    phase = Phase.DONE
            case _:
                break
    return total, phase.value


@case("in", "3")
def match_opcode(ops, x):
    for op in ops:
        match int(op):
            case 0:
                x = x + 1
            case 1 | 2 if xp.sum(x) > 0:
                x = xp.tanh(x)
            case k:
                x = x * (0.3 * k)
    return x


@case("in", "3")
def dispatch_table(ops, x):
    table = [xp.sin, xp.tanh, lambda v: v * 0.5, lambda v: v + 1.0]
    for op in ops:
        x = table[int(op)](x)
    return x


@case("in")
def python_histogram(tokens):
    counts = [0] * 4
    for t in tokens:
        counts[int(t)] += 1
    return xp.asarray(counts, dtype=xp.int64), counts.index(max(counts))


@case("n2", "m2")
def nested_comprehension(a, b):
    return xp.stack([xp.stack([norm(p - q) for q in b]) for p in a])


@case("n2")
def list_of_pairs(xs):
    history, h = [], xs[0]
    for x in xs:
        h = xp.tanh(h + x)
        history.append((h, norm(h)))
    states, sizes = zip(*history)
    return xp.stack(states), xp.stack(sizes)


@case("n")
def sliding_deque(x):
    window = collections.deque(maxlen=3)
    out = []
    for v in x:
        window.append(v)
        out.append(sum(window) / len(window))
    return xp.stack(out)


@case("bnn")
def breadth_first(adjacent):
    depth = xp.full((adjacent.shape[0],), -1, dtype=xp.int64)
    depth[0] = 0
    queue = [0]
    while queue:
        u = queue.pop(0)
        for v in range(adjacent.shape[0]):
            if adjacent[u, v] and depth[v] < 0:
                depth[v] = depth[u] + 1
                queue.append(v)
    return depth


@case("n")
def monotonic_stack(x):
    stack = []
    for v in x:
        while stack and stack[-1] < v:
            del stack[-1]
        stack.append(v)
    stack.reverse()
    return xp.stack(stack)


@case("n")
def insertion_sort(x):
    y = x * 1.0
    for i in range(1, len(y)):
        j = i
        while j > 0 and y[j - 1] > y[j]:
            y[j - 1], y[j] = y[j], y[j - 1]
            j -= 1
    return y * xp.arange(len(y), dtype=y.dtype)


@case("n")
def alias_in_loop(x):
    a = x * 1.0
    b = a
    for i in range(len(x)):
        if x[i] > 0:
            a[i] = 0.0
        b += 0.5
    return a * b


@case("n2")
def double_buffer(xs):
    old, new = xp.zeros_like(xs[0]), xp.zeros_like(xs[0])
    for x in xs:
        new[0] = old[1] + x[0]
        new[1] = old[0] * x[1]
        old, new = new, old
    return old, new


@case("n2")
def lazy_concat(xs):
    out = None
    for x in xs:
        row = xp.tanh(x)[None]
        out = row if out is None else xp.concat([out, row * out[-1]])
    return out


@case("n")
def math_functions(x):
    n = len(x)
    levels = math.ceil(math.log2(n + 1))
    q, r = divmod(n, 4)
    k = round(n / 4) + math.isqrt(n) + math.gcd(n, 4) + (n & 1) + (1 << levels) + n.bit_length()
    return x * math.cos(math.pi * r / n) * n**-0.5, k + q + (-n) // 4 + (-n) % 4


def iterates(x):
    while True:
        x = xp.cos(x)
        yield x


@case("n")
def endless_generator(x):
    for k, y in enumerate(iterates(x)):
        if norm(y - x) < 0.05:
            return y, k
        x = y


@dataclasses.dataclass(frozen=True)
class Particle:
    position: object
    speed: object
    bounces: int = 0

    @property
    def energy(self):
        return xp.sum(self.speed**2)

    def __add__(self, dt):
        return dataclasses.replace(self, position=self.position + dt * self.speed)


@case("n", "n")
def bouncing(x, v):
    p = Particle(x, v)
    while p.energy > 0.05 and p.bounces < 4:
        p += 0.5
        if xp.max(xp.abs(p.position)) > 1:
            p = Particle(p.position * 0.5, -0.6 * p.speed, p.bounces + 1)
    return p.position, p.bounces


class Stopper:
    def __init__(self, patience):
        self.patience, self.best, self.bad, self.history = patience, None, 0, []

    def __call__(self, loss):
        self.history.append(loss)
        if self.best is None or loss < self.best:
            self.best, self.bad = loss, 0
        else:
            self.bad += 1
        return self.bad >= self.patience


@case("n")
def early_stopping(losses):
    stop = Stopper(patience=2)
    for loss in losses:
        if stop(loss):
            break
    return stop.best, xp.stack(stop.history)


@contextlib.contextmanager
def scaled(config, factor):
    old = config["scale"]
    config["scale"] = old * factor
    try:
        yield config
    finally:
        config["scale"] = old


@case("n")
def context_in_loop(x):
    config, total = {"scale": 1.0}, x[0] * 0
    for v in x:
        with scaled(config, 3.0):
            if v < 0:
                continue
            if v > 1.5:
                break
            total = total + v * config["scale"]
    return total + config["scale"]


def checked_log(v):
    if v <= 0:
        raise ValueError("not positive")
    return xp.log(v)


@case("n")
def catch_own_error(x):
    total = x[0] * 0
    for v in x:
        try:
            total = total + checked_log(v)
        except ValueError:
            total = total - v
    return total


@case("n")
def never_runs_ill_typed(x):
    y = x
    for _ in range(x.ndim - 1):
        y = y[:, 0, 0]
    while y.ndim > 1:
        y = y @ y
    return y


@case("n")
def tree_reduce(x):
    while len(x) > 1:
        if len(x) % 2:
            x = xp.concat([x, xp.ones((1,), dtype=x.dtype)])
        x = xp.tanh(x[0::2] + 0.5 * x[1::2])
    return x[0]


@case("n")
def default_dict_groups(x):
    groups = collections.defaultdict(list)
    groups["low"].append(x[0])
    for v in x:
        groups["high" if v > 0 else "low"].append(v)
    return sum(groups["low"]) + 2 * sum(groups["high"])


@case("n3", "33")
def viterbi(emissions, moves):
    score, pointers = emissions[0], []
    for e in emissions[1:]:
        options = score[:, None] + moves
        pointers.append(xp.argmax(options, axis=0))
        score = xp.max(options, axis=0) + e
    path = [int(xp.argmax(score))]
    for back in reversed(pointers):
        path.append(int(back[path[-1]]))
    return xp.asarray(path[::-1], dtype=xp.int64), xp.max(score)


@case("n")
def interval_stack(x):
    todo, total = [(0, len(x))], x[0] * 0
    while todo:
        lo, hi = todo.pop()
        if hi - lo <= 1:
            total = total + x[lo] * hi
            continue
        mid = (lo + hi) >> 1
        todo.extend([(lo, mid), (mid, hi)])
    return total


@case("n")
def schedule_by_index(x):
    rates = (1.0, 0.5, 0.25)
    out = xp.zeros_like(x)
    for i in range(len(x)):
        out[-1 - i] = x[i] * rates[i % 3] * (-1) ** i / math.factorial(i) * 2**i
    return out


@case("n2")
def zero_dim_then_vector(xs):
    total = xp.zeros((), dtype=xs.dtype)
    for x in xs:
        total = total + x**2
    return total


@case("nm")
def unstack_columns(x):
    out = [c * i for i, c in enumerate(xp.unstack(x, axis=1)) if i != 1]
    return xp.stack(out, axis=-1)


@case("n")
def pairs_to_array(x):
    spans, start = [], None
    for i, v in enumerate(x):
        if v > 0 and start is None:
            start = i
        elif v <= 0 and start is not None:
            spans.append((start, i))
            start = None
    spans.append((start if start is not None else -1, len(x)))
    return xp.asarray(spans, dtype=xp.int64)


@case("n")
def lists_to_array(x):
    return xp.asarray([[i, int(v > 0)] for i, v in enumerate(x)], dtype=xp.int64)


@case("nm")
def axis_by_shape(x):
    axis = 0 if x.shape[0] > x.shape[1] else 1
    return xp.sum(x**2, axis=axis)


@case("44", "in2")
def gather_by_unstacked(x, k):
    return x[xp.unstack(k, axis=-1)]


@case("n3")
def unstack_three(x):
    a, b, c = xp.unstack(x, axis=1)
    return xp.stack(xp.unstack(a * b + c)[::-1])


@case("n")
def combinatorics(x):
    n = len(x)
    return (
        sum(math.comb(n, k) * x[k] for k in range(n)),
        math.lcm(n, 4, 0),
        math.lcm(n, 6),
        math.comb(n, 5),
        math.isqrt(n * n - 1),
    )


@case("n")
def triples_unzipped(x):
    rows = [(v, i, v > 0) for i, v in enumerate(x)]
    a, b, c = map(list, zip(*rows))
    return xp.stack(a), sum(b), xp.stack(c)


@case("in")
def int_semantics(t):
    k = int(t[0]) - 2
    n = len(t)
    return (
        k // 2,
        k % -3,
        round(k / 2),
        int(k / 2),
        k >> 1,
        abs(k) ** 2,
        2.0**k,
        pow(n, 2, 3),
        round(n * 0.37, 1),
        math.fmod(k, 2),
    )


@case("n")
def view_then_write(x):
    y = x * 1.0
    out = []
    for i in range(len(y)):
        old = y[i]
        y[i] = old * 2 + y[i - 1]
        out.append(old)
    return xp.stack(out), y


@case("nm")
def positional_axis(x):
    axis = int(x.shape[0] > x.shape[1])
    return xp.sum(x**2, axis=axis), x.shape[axis], xp.concat([x, x], axis=1 - axis)


@case("nm")
def permutation_by_shape(x):
    axes = (1, 0) if x.shape[0] > x.shape[1] else (0, 1)
    return xp.permute_dims(x, axes)
