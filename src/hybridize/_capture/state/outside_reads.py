"""Reading the world outside a capture. Each value becomes a guarded constant or a graph input."""

from __future__ import annotations

import collections
import dataclasses
import types
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any

import numpy as np

from hybridize._capture.atoms import UNSET, Held, is_constant
from hybridize._capture.guards import kinds
from hybridize._capture.guards.checking import Guards
from hybridize._capture.guards.origins import Origin, Root, item_place
from hybridize._capture.state import foreign, memory
from hybridize._capture.state.policy import Specialized
from hybridize._capture.state.stand_ins import Content, number_kind
from hybridize._host.probes import Fact, Probe
from hybridize._ir import Dim, Symbol, TensorType, Value
from hybridize._marks import LAYER_MODULES
from hybridize._ops import creation
from hybridize._ops.mode import eagerly
from hybridize._ops.scalar import STORAGE, Scalar
from hybridize._ops.tensor import Count, Tensor, value_of, wrap
from hybridize._trees import is_dataclass_instance, remake_tuple

if TYPE_CHECKING:
    from hybridize._capture.state.machine import Machine

_MIRRORED = (list, dict, collections.OrderedDict)


@dataclasses.dataclass(eq=False)
class Input:
    """A parameter of the graph whose value is fetched on each call."""

    origin: Origin
    parameter: Value
    fetch: str
    sample: Any
    stand_in: Any  # the tensor or `Scalar` that the interpreter sees
    is_steady: bool = False

    @property
    def is_argument(self) -> bool:
        return self.origin.is_argument


class NumberFeed:
    """Gives the same tensor while a number stays the same, so that work on weights is kept."""

    def __init__(self, kind: type) -> None:
        self.dtype = STORAGE[kind]
        self.last = (UNSET, wrap(np.empty(0)))

    def __call__(self, number: object) -> Tensor:
        last = self.last
        if number is not last[0]:
            last = self.last = (number, wrap(np.array(number, self.dtype)))
        return last[1]


class Outside:
    def __init__(self, m: Machine) -> None:
        self.m = m
        self.policy = m.policy
        self.guards = Guards()
        self.inputs: dict[Value, Input] = {}
        # Stand-ins for the tensors and containers that are fetched anew on each call.
        self.fetched: dict[int, tuple[Origin, Any]] = {}
        self.shared: dict[int, Any] = {}
        self.size_samples: dict[Symbol, tuple[Origin, int]] = {}
        self.specialized: list[Specialized] = []
        # Floats not yet seen to change, and numbers made from them: (value, the inputs behind it).
        self.steady: dict[Value, tuple[Any, tuple[Input, ...]]] = {}
        self.labels: dict[int, str] = {}
        self.items: dict[Hashable, Any] = {}
        self.tensors: dict[int, Tensor] = {}
        self.arrays: dict[int, Tensor] = {}

    # Origins.

    def label(self, owner: object) -> str:
        return self.labels.get(id(owner)) or type(owner).__name__

    def slot_label(self, owner: object, key: str) -> str:
        """How messages name a variable, an attribute or the content of an object."""
        if isinstance(owner, memory.Globals):
            return key
        label = self.fetched[id(owner)][0].label if id(owner) in self.fetched else self.label(owner)
        return label if key.startswith("<") else f"{label}.{key}"

    def origin_of(self, owner: object) -> Origin:
        return Origin(id(owner), self.guards.name(owner), self.label(owner), subject=owner)

    def item_origin(self, origin: Origin, key: object) -> Origin:
        literal = type(key) in (int, str)
        text = repr(key) if literal else self.guards.name(key)
        label = f"{origin.label}[{text if literal else '...'}]"
        identity = (origin.key, key if literal else id(key))
        place = item_place(origin.subject, key)
        return Origin(identity, f"{origin.expression}[{text}]", label, origin.root, place=place)

    def _slot_origin(self, owner: Held, key: str) -> tuple[Origin, kinds.Guard]:
        """The origin of a variable or an attribute, and the guard that it is unset."""
        name = self.guards.name
        identity = (id(memory.real(owner)), key)
        label = f"{self.label(owner)}.{key}"
        if isinstance(owner, types.CellType):
            place: Probe | None = Probe(Fact.ATTRIBUTE, owner, "cell_contents")
            origin = Origin(identity, f"cell_value({name(owner)})", self.label(owner), place=place)
        elif (member := memory.member_descriptor(owner, key)) is not None:
            origin = Origin(identity, f"member_value({name(member)}, {name(owner)})", label)
        else:
            is_global = isinstance(owner, memory.Globals)
            space = owner.names if is_global else self._namespace(owner)
            label = key if is_global else label
            origin = Origin(
                identity, f"{name(space)}[{key!r}]", label, place=item_place(space, key)
            )
            return origin, kinds.Lacks(origin, "is not set", space, key)
        return origin, kinds.Holds(origin, "is not set", f"{origin.expression} is UNSET")

    def _namespace(self, owner: object) -> object:
        key = ("namespace", id(owner))
        if key in self.items:
            return self.items[key]
        if isinstance(owner, type):
            self.items[key] = vars(owner)
        else:
            space = self.items[key] = object.__getattribute__(owner, "__dict__")
            claim = f"is a {type(owner).__name__}"
            self.guards.add(kinds.HasNamespace(self.origin_of(owner), claim, type(owner), space))
        return self.items[key]

    # Reading.

    def read_slot(self, owner: object, key: str) -> Held:
        if key == memory.CONTENT:
            return self._read_content(owner)
        origin, unset = self._slot_origin(owner, key)
        value = memory.read_real(owner, key)
        if value is UNSET:
            self.guards.add(unset)
            return UNSET
        return self.take(origin, value)

    def read_names(self, owner: object) -> tuple[str, ...]:
        names = tuple(vars(owner))
        test = f"tuple({self.guards.name(self._namespace(owner))}) == {self.guards.name(names)}"
        self.guards.add(kinds.Holds(self.origin_of(owner), "has the same attributes", test))
        return names

    def _dict_origin(self, owner: object, key: object) -> Origin:
        origin = self.item_origin(self.origin_of(owner), key)
        if type(owner) in _MIRRORED:
            return origin
        # A subclass may run code of its own, or add the key, when it is indexed.
        name = self.guards.name
        base = memory.container_type(owner)
        return origin.through(f"{name(base)}.get({name(owner)}, {name(key)}, UNSET)")

    def read_item(self, owner: dict[Any, Any], key: object, changing: bool = False) -> Held:
        """One entry of an outside dict, or UNSET, with no guard on the others."""
        origin = self._dict_origin(owner, key)
        if origin.key not in self.items:
            if dict.__contains__(owner, key):
                self.items[origin.key] = self.take(origin, dict.__getitem__(owner, key), changing)
            else:
                self.guards.add(kinds.Lacks(origin, "is not set", owner, key))
                return UNSET
        return self.items[origin.key]

    def _read_content(self, owner: Held) -> Content:
        origin = self.origin_of(owner)
        kind = memory.container_type(owner)
        data = memory.copy_content(owner)
        if type(owner) is not kind:
            origin = origin.through(f"list({self.guards.name(kind)}.__iter__({origin.expression}))")
        self._guard_items(origin, data)
        if isinstance(data, dict):
            data.update({key: self.read_item(owner, key) for key in data})
        elif isinstance(data, list):
            data[:] = [self.take(self.item_origin(origin, i), item) for i, item in enumerate(data)]
        return Content(data)

    def _guard_items(self, origin: Origin, value: object) -> None:
        if isinstance(value, dict | set):
            self.guards.add(kinds.HasKeys(origin, "has the same keys", tuple(value)))
        elif isinstance(value, tuple | list):
            self.guards.add(kinds.HasLength(origin, f"has {len(value)} items", len(value)))

    def take(self, origin: Origin, value: object, changing: bool = False) -> Held:
        """What the interpreter sees for an outside value."""
        changing = changing or origin.key in self.policy.changing
        may_vary = origin.key not in self.policy.pinned
        foreign.notice(self.m, value)
        if self.m.foreign and self.m.foreign.is_tensor(value):
            is_steady = (
                origin.key in self.policy.steady_arguments
                and origin.key not in self.policy.changing
            )
            if changing and may_vary and not is_steady:
                return self.take_tensor(origin, value)
            self.guard_value(origin, value)
            return self.m.foreign.stand_in(value)
        if type(value) is Count:
            self.guards.add(kinds.HasClass(origin, "is a tensor's size", Count))
            origin = origin.through(f"{self.guards.name(int)}({origin.expression})")
            value = int(value)
        if number_kind(value) is not None:
            return self._take_number(origin, value, changing, may_vary)
        if changing and may_vary and not isinstance(value, np.str_):
            if isinstance(value, Tensor | np.ndarray | np.generic):
                return self.take_tensor(origin, value)
            if type(value) in _MIRRORED or is_dataclass_instance(value):
                return self._mirror(origin, value)
        if isinstance(value, tuple) and (changing or not is_constant(value)):
            return self._take_tuple(origin, value, changing)
        self.guard_value(origin, value)
        return self.m.foreign.stand_in(value) if self.m.foreign else value

    def guard_value(self, origin: Origin, value: object) -> None:
        if value is None or type(value) is bool:
            self.guards.add(kinds.Is(origin, f"is {value}", value))
        elif type(value) is str:
            self.guards.add(kinds.SameText(origin, f"is {value!r}", value))
        elif is_constant(value) or isinstance(value, types.MethodType):
            claim = f"is {value!r}" if is_constant(value) else "is the same method"
            self.guards.add(kinds.SameConstant(origin, claim, value))
        else:
            self.labels.setdefault(id(value), origin.label)
            self.guards.add(kinds.SameObject(origin, f"is the same {type(value).__name__}", value))
            if isinstance(value, Tensor):
                self.guard_tensor(value)

    def guard_tensor(self, tensor: Tensor) -> None:
        if tensor._trace is None and id(tensor) not in self.tensors:
            self.tensors[id(tensor)] = tensor
            type = tensor.type
            self.guards.add(kinds.HasTensorType(self.origin_of(tensor), f"is {type}", type))

    def _take_number(self, origin: Origin, value: object, changing: bool, may_vary: bool) -> Held:
        kind: Any = number_kind(value)
        if self.policy.portable:
            proven, steady = origin.is_argument, False
        else:
            # An argument is fetched anew on each call, but that does not show that it changes.
            seen = origin.key in self.policy.changing or (changing and not origin.is_argument)
            proven = seen and kind is not bool
            steady = kind is float and not seen and self._floats_may_change(origin)
        if not may_vary or self.policy.pins_numbers or not (proven or steady):
            self.guard_value(origin, value)
            return value
        where = origin.expression
        test = (
            f"isinstance({where}, float)" if kind is float else f"type({where}) is {kind.__name__}"
        )
        test += f" and abs({where}) < {1 << 63}" if kind is int else ""
        self.guards.add(kinds.Holds(origin, f"is any {kind.__name__}", test))
        parameter = value_of(self.m.trace.parameter(TensorType(STORAGE[kind], ()), origin.label))
        number = Scalar(kind, self.m.trace, value=parameter)
        fetch = f"{self.guards.name(NumberFeed(kind))}({where})"
        entry = Input(origin, parameter, fetch, value, number, steady)
        self.inputs[parameter] = entry
        if steady:
            self.steady[parameter] = (value, (entry,))
        return number

    def _floats_may_change(self, origin: Origin) -> bool:
        module = self.m.frames[-1].globals.names.get("__name__", "") if self.m.frames else ""
        return module not in LAYER_MODULES and origin.root is not Root.DEFAULTS

    def settled(self, value: object) -> Held:
        """The number itself, under a guard, for a float that has not been seen to change."""
        if type(value) is not Scalar or value.value not in self.steady:
            return value
        number, inputs = self.steady[value.value]
        for entry in inputs:
            self.guard_value(entry.origin, entry.sample)
        return number

    def take_tensor(self, origin: Origin, value: Held, type: TensorType | None = None) -> Tensor:
        """A graph input for a tensor or an array that is fetched on each call."""
        if self.policy.shares_aliases and id(value) in self.shared:
            self.fetched[id(origin)] = (origin, value)
            return self.shared[id(value)]
        foreign.notice(self.m, value)
        where = origin.expression
        if self.m.foreign and self.m.foreign.is_tensor(value):
            front_end = self.m.foreign.front_end
            front_end.require_plain(value)
            sample = front_end.lift(value)
            test = f"type({where}) is {self.guards.name(value.__class__)}"
            fetch = f"{self.guards.name(front_end.lift)}({where})"
        else:
            with eagerly():
                sample = creation.as_tensor(value)
            test = f"isinstance({where}, ARRAYS)"
            fetch = f"({where} if type({where}) is Tensor else as_tensor({where}))"
        shape = sample.type.shape
        type = type or TensorType(sample.dtype, self._sizes(origin, shape))
        test += f" and {where}.dtype == {self.guards.name(value.dtype)}"
        claim = f"is {sample.dtype} with {sample.ndim} axes"
        self.guards.add(kinds.Holds(origin, claim, f"{test} and {where}.ndim == {sample.ndim}"))
        if hasattr(value, "_result_class"):
            self.guard_layout(origin, value)
        dims = [self._guard_size(origin, axis, d, shape) for axis, d in enumerate(type.shape)]
        tensor = self.add_input(origin, type.with_shape(dims), fetch, sample)
        self.fetched[id(tensor)] = (origin, value)
        self.shared[id(value)] = tensor
        return tensor

    def add_input(self, origin: Origin, type: TensorType, fetch: str, sample: Held) -> Tensor:
        trace = self.m.trace
        tensor = trace.parameter(type, origin.label)
        entry = Input(origin, value_of(tensor), fetch, sample, tensor)
        self.inputs[entry.parameter] = entry
        tensor.__class__ = getattr(sample, "_result_class", Tensor)
        if sample is not None:
            follows = self.policy.follows_grad_mode
            trace.adopt(tensor, sample if follows else wrap(np.empty(0)))
        return tensor

    def _sizes(self, origin: Origin, shape: tuple[Dim, ...]) -> tuple[Dim, ...]:
        free = self.policy.free_axes
        return tuple(
            Symbol() if origin.is_argument or (origin.key, axis) in free else size
            for axis, size in enumerate(shape)
        )

    def _guard_size(self, origin: Origin, axis: int, dim: Dim, shape: tuple[Any, ...]) -> Dim:
        fixed = self.policy.fixed_axes
        if isinstance(dim, Symbol) and not isinstance(shape[axis], int):
            return dim
        if isinstance(dim, Symbol):
            if (origin.key, axis) in fixed:
                record = Specialized(origin.label, axis, shape[axis], *fixed[origin.key, axis])
                self.specialized.append(record)
            elif not self.policy.pins_sizes:
                first, at = self.size_samples.setdefault(dim, (origin, axis))
                if (first, at) != (origin, axis):
                    test = f"{origin.expression}.shape[{axis}] == {first.expression}.shape[{at}]"
                    claim = f"has the size {dim} on axis {axis}"
                    self.guards.add(kinds.Holds(origin, claim, test))
                return dim
            dim = shape[axis]
        if isinstance(dim, int):
            claim = f"has size {dim} on axis {axis}"
            self.guards.add(kinds.HasSize(origin, claim, axis, dim, shape))
        return dim

    def _take_tuple(self, origin: Origin, value: tuple[Any, ...], changing: bool) -> Held:
        self.guard_layout(origin, value)
        items = [self.take(self.item_origin(origin, i), v, changing) for i, v in enumerate(value)]
        unchanged = all(new is old for new, old in zip(items, value, strict=True))
        value = self.m.foreign.stand_in(value) if self.m.foreign else value
        return value if unchanged else remake_tuple(type(value), items)

    def guard_layout(self, origin: Origin, value: object) -> None:
        self.guards.add(kinds.HasClass(origin, f"is a {type(value).__name__}", type(value)))
        self._guard_items(origin, value)

    def _mirror(self, origin: Origin, value: object) -> Held:
        """A stand-in for a container whose identity does not matter, only what it holds."""
        return self.mirror(origin, value, lambda at, key, item: self.take(at, item, True))

    def mirror(
        self, origin: Origin, value: Held, take: Callable[[Origin, Held, Held], Held]
    ) -> Held:
        if id(value) in self.shared and self.policy.shares_aliases:
            self.fetched[id(origin)] = (origin, value)
            return self.shared[id(value)]
        self.guard_layout(origin, value)
        twin = self.shared[id(value)] = memory.blank(value)
        self.fetched[id(twin)] = (origin, value)
        slots: dict[str, Any] = {}
        if type(value) in _MIRRORED:
            data = value.copy()
            for key in list(data) if isinstance(data, dict) else range(len(data)):
                data[key] = take(self.item_origin(origin, key), key, data[key])
            slots[memory.CONTENT] = Content(data)
        else:
            fields = [field.name for field in dataclasses.fields(value)]
            for key in dict.fromkeys([*fields, *getattr(value, "__dict__", ())]):
                slots[key] = take(origin.attribute(key), key, getattr(value, key))
        self.m.memory.add_ancient(twin, slots)
        return twin

    # Arrays that are found by identity.

    def guard_array(self, array: np.ndarray) -> None:
        me = self.guards.name(array)
        test = f"{me}.shape == {array.shape} and {me}.dtype == {self.guards.name(array.dtype)}"
        claim = f"is {array.dtype} of shape {array.shape}"
        self.guards.add(kinds.Holds(self.origin_of(array), claim, test))

    def array_input(self, array: np.ndarray) -> Tensor:
        """An outside NumPy array as a graph input, so that changes to its elements are seen."""
        if id(array) not in self.arrays:
            self.guard_array(array)
            with eagerly():
                sample = creation.as_tensor(array)
            fetch = f"as_tensor({self.guards.name(array)})"
            self.arrays[id(array)] = self.add_input(
                self.origin_of(array), sample.type, fetch, sample
            )
        return self.arrays[id(array)]._snapshot()

    def array_constant(self, array: np.ndarray) -> Held:
        """A copy of an outside NumPy array for NumPy itself to read, guarded by its elements."""
        key = ("array", id(array))
        if key not in self.items:
            self.items[key] = array.copy()
            test = f"same_array({self.guards.name(array)}, {self.guards.name(self.items[key])})"
            self.guards.add(kinds.Holds(self.origin_of(array), "has the same elements", test))
        return self.items[key]
