"""Attention and its gradient. Scores exist only as tiles in registers, and are computed again by
each kernel that needs them. No hidden tile is skipped, so NaN and infinity spread as they must."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from hybridize._compiler.fused_attention import FusedAttentionGrad, rows_before_heads
from hybridize._compiler.layout import permuted
from hybridize._compiler.program import Access
from hybridize._compiler.schedule import Kernel
from hybridize._cuda.kernels.products import SMALLEST, dot
from hybridize._cuda.kernels.programs import locate
from hybridize._cuda.kernels.reductions import ACROSS, DOWN
from hybridize._cuda.kernels.writer import Axis, Code, Launch, Temporary, Writer, filled, tile_side
from hybridize._ir import Dim, TensorType, Value, dtypes, sizes

QUERY, KEY, VALUE, SCALE, GRAD = range(5)  # the positions of the operands
_ROWS = 32  # queries or keys in a tile
_FEATURES = 64
_HIDDEN = filled(-math.inf, dtypes.float32)


class _Statistics(NamedTuple):
    """For each query: its top score, what scales its weights, and its weighted `grad @ value.mT`."""

    top: Temporary
    inverse: Temporary
    mean: Temporary


class _Tiles:
    """Gives each program some queries or keys of one head, and some of `width` result columns.

    These rows run down every tile. The others, which the program steps through, run across.
    """

    def __init__(self, kernel: Kernel, of_queries: bool, width: Dim) -> None:
        (node,) = kernel.roots
        self.w = w = Writer()
        self.views, self.operands, self.of_queries = kernel.views, node.operands, of_queries
        self.op = node.op.inner  # type: ignore[attr-defined]
        self.mask = GRAD + isinstance(node.op, FusedAttentionGrad)
        *self.batch, queries, _ = node.operands[QUERY].shape
        keys = node.operands[KEY].shape[-2]
        self.queries, self.width = queries, width
        own, self.others = (queries, keys) if of_queries else (keys, queries)
        self.height, self.step = (tile_side(n, _ROWS, SMALLEST) for n in (own, self.others))
        self.breadth = tile_side(width, _FEATURES, SMALLEST)
        self.grid = (
            sizes.product(self.batch),
            sizes.ceil_div(own, self.height),
            sizes.ceil_div(width, self.breadth),
        )
        self.head, row, column = w.unravel(w.program, self.grid)
        self.place = [Axis(at) for at in w.unravel(self.head, tuple(self.batch))]
        self.rows = w.span(f"{row} * {self.height}", self.height, w.size(own), DOWN)
        self.columns = w.span(f"{column} * {self.breadth}", self.breadth, w.size(width), ACROSS)

    def zeros(self, width: int) -> str:
        return self.w.variable(filled(0, dtypes.float32, (self.height, width)), "total")

    def load(self, position: int, row: Axis, column: Axis) -> str:
        value, access = self.views[position]
        place = list(self.place)
        if position in (KEY, VALUE) and self.op.groups != 1:
            place[-1] = Axis(self.w.let(f"{place[-1].at} // {self.w.size(self.op.groups)}"))
        point = dict(enumerate([*place, row, column]))
        return self.w.load(value, *locate(self.w, access, point, [row, column]))

    @contextmanager
    def steps(self) -> Iterator[tuple[Axis, Axis]]:
        """The other rows, across a tile and down one."""
        w, end = self.w, self.w.size(self.others)
        with w.loop("0", end, self.step) as start:
            yield w.span(start, self.step, end, ACROSS), w.span(start, self.step, end, DOWN)

    def query_and_key(self, others: Axis) -> tuple[Axis, Axis]:
        return (self.rows, others) if self.of_queries else (others, self.rows)

    def add_product(self, total: str, a: str, b: str) -> None:
        self.w.line(f"{total} = {dot(a, b, total, dtypes.float32, False)}")

    def products(self, by_query: int, by_key: int, others: Axis) -> str:
        """The dot products of two operands' rows."""
        w, depth = self.w, self.operands[by_key].shape[-1]
        left, right = (by_query, by_key) if self.of_queries else (by_key, by_query)
        total, step = self.zeros(self.step), tile_side(depth, _FEATURES, SMALLEST)
        with w.steps(depth, step) as start:
            across, down = (w.span(start, step, w.size(depth), side) for side in (ACROSS, DOWN))
            self.add_product(
                total, self.load(left, self.rows, across), self.load(right, others, down)
            )
        return total

    def scale(self) -> str:
        return self.w.scalar(self.operands[SCALE])

    def given_mask(self, others: Axis) -> str | None:
        if self.mask not in self.views:
            return None
        return self.load(self.mask, *self.query_and_key(others))

    def scores(self, others: Axis) -> str:
        w, (query, key) = self.w, self.query_and_key(others)
        scores = w.variable(f"{self.products(QUERY, KEY, others)} * {self.scale()}", "scores")
        if mask := self.given_mask(others):
            replaced = f"tl.where({mask} == 0, {scores}, {mask})"
            w.line(f"{scores} = {replaced}" if self.op.replaces else f"{scores} += {mask}")
        is_seen = f"{key.mask} & ({key.at} <= {query.at})" if self.op.causal else key.mask
        return w.variable(f"tl.where({is_seen}, {scores}, {_HIDDEN})", "scores")

    def of_query(self, query: Axis) -> Axis:
        """Where a query's statistics are."""
        return Axis(f"{self.head} * {self.w.size(self.queries)} + {query.at}", query.mask)

    def store(self, result: Value, order: Sequence[int], tile: str) -> None:
        """`order` has, for each axis of the result, the axis of the domain that it is."""
        point = dict(enumerate(permuted([*self.place, self.rows, self.columns], order)))
        access = Access(0, sizes.dense_strides(result.shape))
        offset, mask = locate(self.w, access, point, [self.rows, self.columns])
        self.w.store(result, offset, tile, mask)

    def launch(self) -> Launch:
        return self.w.launch(sizes.product(self.grid), 4, 1)


class _Softmax:
    """A running softmax along the keys. What has been added up shrinks when the top score grows."""

    def __init__(self, t: _Tiles) -> None:
        self.w = t.w
        self.top = t.w.variable(filled(-math.inf, dtypes.float32, (t.height, 1)), "top")
        self.total = t.zeros(1)

    def shift(self) -> str:
        return f"tl.where({self.top} == {_HIDDEN}, 0.0, {self.top})"

    def add(self, scores: str, weighted: str) -> str:
        """The weights of more scores. `weighted` is a sum over earlier ones, which is rescaled."""
        w = self.w
        old = w.variable(self.top, "top")
        w.line(f"{self.top} = tl.maximum({old}, tl.max({scores}, 1, keep_dims=True))")
        shift = w.variable(self.shift(), "shift")
        decay = w.variable(f"libdevice.exp({old} - {shift})", "decay")
        weights = w.variable(f"libdevice.exp({scores} - {shift})", "weights")
        w.line(f"{self.total} = {self.total} * {decay} + tl.sum({weights}, 1, keep_dims=True)")
        w.line(f"{weighted} *= {decay}")
        return weights

    def inverse(self, spares_blind: str) -> str:
        """Only a query that sees no key has a total of zero."""
        total = f"tl.where(({self.total} == 0) & {spares_blind}, 1.0, {self.total})"
        return self.w.variable(f"divide({filled(1, dtypes.float32)}, {total})", "inverse")


def _pairs(kernel: Kernel) -> Dim:
    query, key = kernel.roots[0].operands[:2]
    return sizes.product(query.shape[:-1]) * key.shape[-2]


def attention_code(kernel: Kernel) -> Code:
    (node,) = kernel.roots
    depth, width = (node.operands[at].shape[-1] for at in (KEY, VALUE))
    t = _Tiles(kernel, True, width)
    softmax, total = _Softmax(t), t.zeros(t.breadth)
    with t.steps() as (across, down):
        weights = softmax.add(t.scores(across), total)
        t.add_product(total, weights, t.load(VALUE, down, t.columns))
    inverse = softmax.inverse("True" if t.op.zeroes_blind else f"({t.w.size(t.others)} == 0)")
    t.store(node.result, rows_before_heads(node.result.type.rank), f"{total} * {inverse}")
    algorithm = f"attention, {t.height}x{t.step} tiles, tf32x3"
    return Code(algorithm, [t.launch()], 2 * _pairs(kernel) * (depth + width))


def _find_statistics(kernel: Kernel, statistics: _Statistics) -> Launch:
    t = _Tiles(kernel, True, 1)
    w, softmax, total = t.w, _Softmax(t), t.zeros(1)
    with t.steps() as (across, _):
        weights = softmax.add(t.scores(across), total)
        terms = f"tl.where({across.mask}, {weights} * {t.products(GRAD, VALUE, across)}, 0.0)"
        w.line(f"{total} += tl.sum({terms}, 1, keep_dims=True)")
    inverse = softmax.inverse(str(t.op.zeroes_blind and t.mask in t.views))
    offset, mask = t.of_query(t.rows)
    found = softmax.shift(), inverse, f"{total} * {inverse}"
    for buffer, value in zip(statistics, found, strict=True):
        w.store(buffer, offset, value, mask)
    return t.launch()


def _gradient(kernel: Kernel, statistics: _Statistics, position: int) -> Launch:
    result = kernel.roots[0].results[position]
    t = _Tiles(kernel, position == QUERY, result.shape[-1])
    w, total = t.w, t.zeros(t.breadth)
    with t.steps() as (across, down):
        query = t.of_query(t.query_and_key(across)[0])
        top, inverse = w.load(statistics.top, *query), w.load(statistics.inverse, *query)
        factors = w.variable(f"libdevice.exp({t.scores(across)} - {top}) * {inverse}", "weights")
        if position != VALUE:
            spread = t.products(GRAD, VALUE, across)
            w.line(f"{factors} *= {spread} - {w.load(statistics.mean, *query)}")
            if t.op.replaces and (mask := t.given_mask(across)):
                w.line(f"{factors} = tl.where({mask} == 0, {factors}, 0.0)")
            w.line(f"{factors} *= {t.scale()}")
        partner = t.load({QUERY: KEY, KEY: QUERY, VALUE: GRAD}[position], down, t.columns)
        t.add_product(total, f"tl.where({across.mask}, {factors}, 0.0)", partner)
    t.store(result, range(result.type.rank), total)
    return t.launch()


def attention_grad_code(kernel: Kernel) -> Code:
    """Each gradient has a launch of its own, so that each element has one writer."""
    query, _, value = kernel.roots[0].operands[:3]
    type = TensorType(dtypes.float32, query.shape[:-1])
    statistics = _Statistics(Temporary(type), Temporary(type), Temporary(type))
    launches = [_find_statistics(kernel, statistics)]
    launches += [_gradient(kernel, statistics, position) for position in (QUERY, KEY, VALUE)]
    flops = _pairs(kernel) * (12 * query.shape[-1] + 8 * value.shape[-1])
    return Code("attention gradient, tf32x3", launches, flops)
