"""Runs a program on tensors. Control flow over mutable variables becomes branches and loops."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from hybridize._formats.operators import values
from hybridize._formats.operators.table import running
from hybridize._formats.paddle.ops import OPERATORS
from hybridize._formats.paddle.program import CONTROL, Names, PaddleOp
from hybridize._ir import Dim, sizes
from hybridize._ops import Tensor, control, creation, movement
from hybridize._ops.lists import RaggedList
from hybridize._ops.mode import mode
from hybridize.nn._functional.arrays import truth

# A variable holds a tensor, a tensor array, a list of tensors, or None. An empty array is None too.
Variables = dict[str, Any]
# What Paddle's exporter stores in a variable that is not defined yet.
_UNDEFINED = 1.77113e27


class _Retrace(BaseException):
    """A region showed what type an undefined variable has, so it is traced again."""


def _kind(value: Any) -> Any:
    if isinstance(value, RaggedList):
        return "array", value.data.dtype, value.rank
    return None if value is None else (value.dtype, value.ndim)


def _is_undefined(value: Any) -> bool:
    if not isinstance(value, Tensor):
        return value is None
    array = values.known(value) if value.dtype.kind == "f" and value.type.size == 1 else None
    return array is not None and math.isclose(array.item(), _UNDEFINED, rel_tol=1e-6)


def _size_here(size: Dim) -> Dim:
    trace = mode.trace
    assert trace is not None
    visible = all(trace.is_visible(trace.definitions[s]) for s in sizes.symbols_in([size]))
    return size if visible and sizes.known_at_least(size, 0) else 0


def _blank(like: Any) -> Any:
    """A stand-in that no correct program reads."""
    if isinstance(like, RaggedList):
        return RaggedList.empty(like.data.dtype, like.rank)
    return creation.full(tuple(map(_size_here, like.type.shape)), 0, like.dtype)


def _can_become(value: Any, like: Any) -> bool:
    """Whether `value` is undefined, or is a number where `like` is a vector of one."""
    if like is None or _kind(value) == _kind(like):
        return False
    tensors = isinstance(value, Tensor) and isinstance(like, Tensor)
    return _is_undefined(value) or (
        tensors and value.ndim == 0 and like.type == (value.dtype, (1,))
    )


def _conformed(value: Any, like: Any) -> Any:
    if not _can_become(value, like):
        return value
    return _blank(like) if _is_undefined(value) else movement.with_rank(value, 1)


def _flatten(items: Sequence[Any]) -> list[Tensor]:
    return [t for x in items if x is not None for t in (x if isinstance(x, RaggedList) else [x])]


def _unflatten(tensors: Sequence[Tensor], like: Sequence[Any]) -> list[Any]:
    rest = iter(tensors)

    def rebuild(x: Any) -> Any:
        return RaggedList(next(rest), next(rest)) if isinstance(x, RaggedList) else next(rest)

    return [None if x is None else rebuild(x) for x in like]


def _branch(
    condition: Tensor, then: Callable[[], list[Any]], other: Callable[[], list[Any]]
) -> Any:
    """Like `control.branch`, where either arm may leave a value undefined."""
    first: list[Any] = []
    second: list[Any] = []

    def first_arm() -> list[Tensor]:
        found = then()
        first[:] = map(_conformed, found, second) if second else found
        return _flatten(first)

    def second_arm() -> list[Tensor]:
        again = not second
        second[:] = map(_conformed, other(), first)
        if again and any(map(_can_become, first, second)):
            raise _Retrace
        return _flatten(second)

    try:
        results = control.branch(truth(condition), first_arm, second_arm)
    except _Retrace:
        results = control.branch(truth(condition), first_arm, second_arm)
    return _unflatten(results, first)


def label(op: PaddleOp) -> str:
    """The name that users of hybridize know this operation by."""
    if op.type in CONTROL:
        return op.type
    if OPERATORS[op.type].label == "pool2d":
        adaptive = op.attributes.get("adaptive") or op.attributes.get("global_pooling")
        return f"{'adaptive_' if adaptive else ''}{op.attributes.get('pooling_type')}_pool2d"
    return str(op.attributes.get("mode")).lower() if op.type == "rnn" else OPERATORS[op.type].label


class ProgramInterpreter:
    def __init__(
        self,
        path: Any,
        block: list[PaddleOp],
        outputs: list[str],
        single: set[str],
        training: bool,
    ) -> None:
        self.path = path
        self.single = single
        self.training = training
        self.block = block
        self.outputs = outputs
        self.uses = Counter([*outputs, *(name for op in block for name in op.reads())])

    def __call__(self, variables: Variables) -> list[Tensor]:
        self._run(self.block, variables)
        with running(self.path, "fetch", "the outputs"):
            for name in self.outputs:
                if not isinstance(variables.get(name), Tensor):
                    raise TypeError(f"{name} holds no tensor")
        return [variables[name] for name in self.outputs]

    def _run(self, block: list[PaddleOp], variables: Variables) -> Variables:
        for op in block:
            with running(self.path, label(op), op.name):
                if op.type in CONTROL:
                    getattr(self, f"_{op.type}")(op, variables)
                else:
                    self._apply(op, variables)
        return variables

    def _apply(self, op: PaddleOp, variables: Variables) -> None:
        def read(names: Names) -> Any:
            if isinstance(names, list):
                return [variables[name] for name in names]
            if names is not None and names not in variables and not op.type.startswith("array_"):
                raise ValueError(f"{names} has no value")
            return variables.get(names or "")

        operator = OPERATORS[op.type]
        keywords = op.attributes | {key: read(names) for key, names in op.inputs.items()}
        if operator.trains:
            keywords["training"] = self.training
        found = operator.function(*map(read, op.operands), **keywords)
        # Outputs beyond those computed serve training alone. Reading one is an error.
        for names, value in zip(
            op.outputs, found if type(found) is tuple else [found], strict=False
        ):
            if isinstance(names, list):
                variables.update(zip(names, value, strict=True))
            elif names is not None:
                widen = names in self.single and isinstance(value, Tensor)
                variables[names] = movement.with_rank(value, 1) if widen else value

    def _copy(self, op: PaddleOp, variables: Variables) -> None:
        found = [variables.get(str(name)) for name in op.operands]
        variables.update(zip(map(str, op.outputs), found, strict=True))

    def _carried(self, op: PaddleOp, variables: Variables) -> list[str]:
        """The variables that a control operation writes, and that matter beyond one pass."""
        inside = Counter(op.reads())
        exposed = op.exposed()
        return [
            name
            for name in op.writes()
            if self.uses[name] > inside[name] or (name in exposed and name in variables)
        ]

    def _if(self, op: PaddleOp, variables: Variables) -> None:
        names = self._carried(op, variables)
        (then, other) = op.blocks

        def arm(block: list[PaddleOp]) -> list[Any]:
            return list(map(self._run(block, dict(variables)).get, names))

        found = _branch(variables[str(op.operands[0])], lambda: arm(then), lambda: arm(other))
        variables.update(zip(names, found, strict=True))

    def _select(self, op: PaddleOp, variables: Variables) -> None:
        if_false, if_true, mask = (variables.get(str(name)) for name in op.operands)
        if not isinstance(mask, Tensor):
            raise ValueError("its mask has no value")
        (variables[str(op.outputs[0])],) = _branch(mask, lambda: [if_true], lambda: [if_false])

    def _while(self, op: PaddleOp, variables: Variables) -> None:
        names = self._carried(op, variables)
        condition = str(op.operands[0])
        start = [variables.get(name) for name in names]
        end: list[Any] = []

        def body(_: Tensor, state: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
            inner = variables | dict(zip(names, _unflatten(state, start), strict=True))
            end[:] = map(_conformed, map(self._run(op.blocks[0], inner).get, names), start)
            if any(map(_can_become, start, end)):
                raise _Retrace
            return truth(inner[condition]), _flatten(end)

        while True:
            try:
                _, last = control.loop(body, _flatten(start), go_on=truth(variables[condition]))
            except _Retrace:
                start = list(map(_conformed, start, end))
            else:
                variables.update(zip(names, _unflatten(last, start), strict=True))
                return
