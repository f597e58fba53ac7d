"""Functions of one vector. Each must be captured once and equal its imperative run."""

# ruff: noqa: UP031, UP032

import collections
import contextlib
import copy
import dataclasses
import enum
import functools
import itertools
import math
import operator
import types
from typing import NamedTuple

import numpy as np

import hybridize as hz

SAMPLES = []


def sample(function):
    SAMPLES.append(function)
    return function


class Pair(NamedTuple):
    low: object
    high: object = 1.0

    @property
    def width(self):
        return self.high - self.low


@dataclasses.dataclass
class Stats:
    total: object
    seen: list = dataclasses.field(default_factory=list)

    def __post_init__(self):
        self.doubled = self.total * 2


@dataclasses.dataclass(frozen=True, slots=True)
class Point:
    x: object
    y: object

    def __add__(self, other):
        return Point(self.x + other.x, self.y + other.y)


class Mode(enum.Enum):
    UP = 1
    DOWN = 2


class TooLarge(ValueError):
    def __init__(self, what, limit):
        super().__init__(f"{what} is above {limit}")
        self.limit = limit


class Base:
    scale = 3

    def __init__(self):
        self.__hidden = 1

    def apply(self, x):
        return x * self.scale + self.__hidden

    @classmethod
    def make(cls):
        return cls()

    @staticmethod
    def negate(x):
        return -x


class Derived(Base):
    def __init__(self):
        super().__init__()
        self._level = 0

    def apply(self, x):
        return super().apply(x) + self.level

    @property
    def level(self):
        return self._level

    @level.setter
    def level(self, value):
        self._level = value * 2

    @functools.cached_property
    def constant(self):
        return self.level + 7

    def __getattr__(self, name):
        if name == "anything":
            return 5
        raise AttributeError(name)


class Countdown:
    def __init__(self, start):
        self.left = start

    def __iter__(self):
        return self

    def __next__(self):
        if self.left <= 0:
            raise StopIteration
        self.left -= 1
        return self.left


@sample
def state_starts_as_none(x):
    state = None
    for item in x:
        state = (item, item * 0) if state is None else (state[0] + item, state[1] + 1)
    return state


@sample
def total_starts_as_zero(x):
    total = 0
    for item in x:
        total = total + item * hz.ones(3)
    return hz.tanh(total / len(x))


@sample
def total_gains_an_axis(x):
    total = hz.zeros(())
    for item in x[1:]:
        total = total + item * hz.ones(3)
    return total * 2


@sample
def type_depends_on_the_path(x):
    y = x[0] * 2 if x[0] > 0 else 1.0
    return y, type(y) is float, isinstance(y, hz.Tensor)


@sample
def lists_grouped_by_data(x):
    groups = collections.defaultdict(list)
    for item in x:
        groups["high" if item > 0 else "low"].append(item)
    return dict(groups)


@sample
def int_becomes_float(x):
    total = 0
    for item in x:
        if item > 0:
            total += float(item)
    return total


@sample
def returns_none_or_tensor(x):
    for item in x:
        if item > 2:
            return item
    return None


@sample
def returns_a_string(x):
    return "big" if x.sum() > 2.6 else f"small: {x.sum():.2f} of {len(x)}"


@sample
def returns_growing_lists(x):
    pairs, prefixes = [], []
    for index, item in enumerate(x):
        if item > 0:
            pairs.append({"at": index, "pair": Pair(item, item * 2)})
        prefixes.append(x[:index])
    return pairs, prefixes


@sample
def list_operations(x):
    items = [float(item) for item in x]
    items.insert(1, 9.0)
    items[0] = items[-1]
    items.extend(items[:2])
    items.reverse()
    first = items.pop(0)
    del items[1]
    return items, first, 9.0 in items, items.count(9.0), items[::2] + [0.0] * len(x)


@sample
def growing_tuples(x):
    states = ()
    for item in x:
        states += (item * 2,)
    firsts, seconds = zip(*[(v, v + 1) for v in x], strict=True)
    return states[1:], hz.stack(firsts + seconds), isinstance(seconds, tuple), tuple(x)


@sample
def lists_filled_in_later(x):
    outputs, sums = [None] * len(x), [0] * (len(x) + 1)
    for i in range(len(x)):
        outputs[i] = x * x[i]
        sums[i + 1] = sums[i] + float(x[i])
    return hz.stack(outputs), hz.tensor(sums)


@sample
def beam_search_over_lists(x):
    beams = [([0], 0.0)]
    for t in range(len(x)):
        longer = [(seq + [k], score + float(x[t]) * k) for seq, score in beams for k in range(2)]
        longer.sort(key=lambda beam: -beam[1])
        beams = longer[:2]
    return beams


@sample
def ragged_concat(x):
    parts = [x[:1]]
    for index in range(len(x)):
        parts = parts + [x[index:]]
    return hz.concat(parts), parts[-1], len(parts)


@sample
def sorting_by_data(x):
    ranked = sorted([(x[0], "a"), (x[-1] + 0.1, "b"), (x.mean() + 0.2, "c")], key=lambda p: p[0])
    return [name for _, name in ranked], sorted(x.tolist(), reverse=True)


@sample
def best_by_key(x):
    return max(range(len(x)), key=lambda i: x[i]), min(x), max(abs(v) for v in x)


@sample
def unpacking(x):
    first, *rest = x
    a, b = x[:2]
    return first, len(rest), a * b


@sample
def double_buffering(x):
    old, new = hz.zeros_like(x), hz.zeros_like(x)
    for step in range(len(x)):
        for i in range(len(x)):
            new[i] = old[i - 1] + x[i] * step
        old, new = new, old
    return old


@sample
def two_names_for_one_tensor(x):
    a = b = x * 1
    if x[0] > 0:
        a = b = x * 2
    a += 1
    return b


@sample
def nested_lists(x):
    grid = [[0, 0], [0, 0]]
    for index, item in enumerate(x):
        grid[index % 2][int(item > 0)] += 1
    return grid


@sample
def tensor_picked_by_data_and_changed(x):
    sums = [hz.zeros(()), hz.zeros(())]
    for item in x:
        sums[int(item > 0)] += item
    return sums


@sample
def dataclasses_and_named_tuples(x):
    stats, point = Stats(x.sum()), Point(x[0], x[0])
    for item in x:
        stats.seen.append(item)
        point = point + Point(item, 1.0)
    pair = Pair(x.min())._replace(high=x.max())
    return dataclasses.replace(stats, total=point.y), pair.width, point.x, pair


@sample
def classes(x):
    thing = Derived.make()
    if x[0] > 0:
        thing.level = 4
    extra = getattr(thing, "missing", 2) + thing.anything + thing.constant
    return thing.negate(thing.apply(x)) + extra, hasattr(thing, "nothing"), sorted(vars(thing))


@sample
def function_chosen_by_data(x):
    activation = hz.tanh if x[0] > 0 else lambda v: v * 2
    mode = Mode.UP if x[-1] > 0 else Mode.DOWN
    return activation(x) * mode.value, mode is Mode.UP, mode.name


@sample
def matching(x):
    results = []
    for subject in (len(x), (x[0], x[-1] > 0), {"k": x, "z": 1}, Point(1, x)):
        match subject:
            case 1 | 2:
                results.append(x * 0)
            case int(n) if n > 4:
                results.append(x * n)
            case (value, flag) if flag:
                results.append(x + value)
            case {"k": inner, **rest}:
                results.append(inner * len(rest))
            case Point(1, y=y):
                results.append(-y)
            case _:
                results.append(x)
    return results


@sample
def generators_pulled_by_hand(x):
    def running_sums():
        total = 0.0
        for item in x:
            total = total + item
            yield total

    sums = running_sums()
    first = next(sums)
    rest = [a * b for a, b in zip(sums, itertools.count(1))]
    return first, rest, next((i for i, v in enumerate(x) if v < 0), -1)


@sample
def generators_within_generators(x):
    def halves(values):
        yield from values[: len(values) // 2]
        yield values[-1]

    def doubled():
        yield from (v * 2 for v in halves(x))

    return hz.stack(list(doubled())), sum(map(abs, filter(lambda v: v < 1, x)), hz.zeros(()))


@sample
def own_iterator(x):
    return [index * 2 for index in Countdown(len(x))]


@sample
def from_itertools(x):
    steps = [b - a for a, b in itertools.pairwise(x)]
    sums = list(itertools.accumulate(x))
    cells = [i * j for i, j in itertools.product(range(len(x)), (1, 2))]
    head = list(itertools.islice(itertools.chain(x, x), 3))
    return steps, sums, cells, head, functools.reduce(operator.mul, x)


@sample
def queue_and_window(x):
    queue, window, order = collections.deque([0]), collections.deque(maxlen=2), []
    while queue:
        node = queue.popleft()
        order.append(node)
        window.append(x[node])
        queue.extend(child for child in (2 * node + 1, 2 * node + 2) if child < len(x))
    return order, sum(window)


@sample
def dicts_and_sets(x):
    counts, seen = collections.defaultdict(int), set()
    for item in x:
        sign = "plus" if item > 0 else "minus"
        counts[sign] += 1
        seen.add(sign)
    weights = {1: 0.5, 2: 0.25}
    return dict(counts), len(seen), weights.get(len(x), 0.0), {**weights, "n": len(x) in {1, 4}}


@sample
def exceptions_that_are_caught(x):
    log = []
    try:
        if x.sum() < 0:
            raise KeyError("negative")
        value = [1, 2, 3][len(x)]
    except KeyError as error:
        value = len(str(error))
    except IndexError:
        value = -1
    else:
        log.append("fine")
    finally:
        log.append("done")
    with contextlib.suppress(ValueError):
        if x[-1] > 1:
            raise ValueError
        value += 100
    return value, log


@sample
def exceptions_that_escape(x):
    assert len(x) != 2, f"{len(x)} items, summing to {x.sum():.1f}"
    if x.max() > 3.5:
        raise TooLarge("the maximum", 3.5)
    return 1 / (len(x) - 1)


@sample
def variable_that_may_be_unset(x):
    if x[0] > 0:
        y = x * 2
    return y


@contextlib.contextmanager
def scaled(settings, factor):
    old = settings.scale
    settings.scale = old * factor
    try:
        yield settings
    finally:
        settings.scale = old


@sample
def generator_as_context_manager(x):
    settings = types.SimpleNamespace(scale=1.0)
    for item in x:
        with scaled(settings, 2.0) as inner, hz.no_grad():
            if item > 2:
                return x * inner.scale
    return x * settings.scale


def twice(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(function(*args, **kwargs), **kwargs)

    return wrapper


@sample
def decorators_and_partials(x):
    @twice
    def shift(v, /, *, by=1.0):
        return v + by if v.sum() > 0 else v - by

    adders = [lambda v, k=k: v + k for k in range(3)]
    late = [lambda: k for k in range(3)]  # noqa: B023
    return functools.partial(shift, by=2.0)(x), [add(x) for add in adders], late[0]()


@functools.lru_cache
def table(size):
    return hz.arange(size) * 2.0


@sample
def cached_function(x):
    return x.sum() + table(3)


@sample
def python_numbers(x):
    n, v = len(x), float(x[0])
    parts = math.floor(v), math.ceil(n / 4), round(v), abs(-n), divmod(n, 4), n**2, n >> 1
    return parts, math.log(n, 2), math.isnan(v), math.prod(x.shape), math.sqrt(v), int(v * 3)


@sample
def numpy_constants(x):
    weights = np.linspace(0, 1, 3).astype(np.float32)
    weights[0] = 5
    return x[:, None] * weights / float(np.sqrt(x.shape[0])) * np.pi, np.exp(x)


@sample
def strings(x):
    n = len(x)
    return "%d items, %.1f%%" % (n, x[0]), "{} {n:>3}".format(x[0], n=n), "-".join([str(n), "a"])


@sample
def shapes_compared(x):
    return x.shape == (4,), x.shape[0] in (1, 2), x.shape + (1,), isinstance(len(x), int), x.size(0)


@sample
def recursion_on_python_values(x):
    def fold(depth, v):
        return v if depth == 0 else fold(depth - 1, v * 2 if v.sum() < 9 else v - 1)

    return fold(4, x)


@sample
def copies(x):
    original = {"items": [x * 1]}
    deep, shallow = copy.deepcopy(original), copy.copy(original)
    original["items"][0] += 1
    return deep, shallow


@sample
def long_fixed_loops(x):
    names = {f"w{i}": float(i) for i in range(12)}
    for i in range(12):
        x = x * 0.5 + names[f"w{i}"]
    count = 0
    while count < 500:
        x = hz.tanh(x) + 0.1
        count += 1
    return x, count


@sample
def body_that_never_runs(x):
    for _ in range(len(x) - 10):
        x = hz.ones((2, 3)) @ hz.ones((4, 5))
    return x


@sample
def own_random_generator(x):
    return x[0] + hz.random.rand(2, generator=hz.random.Generator(3))


@sample
def explicit_control_flow(x):
    y = hz.cond(x.sum() > 2.6, lambda v: v * 2, lambda v: -v, x)
    count, y = hz.while_loop(lambda i, v: abs(v).sum() < 50, lambda i, v: (i + 1, v * 2), (0, y))
    rows, total = hz.foreach(lambda item, s: ([item + s, s], s + item), y, hz.zeros(()))
    return count, rows, total
