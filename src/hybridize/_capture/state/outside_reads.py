"""Reading the world outside a capture. Each value becomes a guarded constant or a graph input."""

from __future__ import annotations

import collections
import dataclasses
import sys
import threading
import types
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any

import numpy as np

from hybridize._capture.atoms import UNSET, Held, is_constant
from hybridize._capture.guards import kinds
from hybridize._capture.guards.checking import PLAIN_ARRAYS, Guards
from hybridize._capture.guards.origins import Origin, Root, item_place
from hybridize._capture.state import foreign, given_tensors, memory
from hybridize._capture.state.policy import Specialized
from hybridize._capture.state.signals import Restart
from hybridize._capture.state.stand_ins import Content, number_kind
from hybridize._host.probes import Fact, Probe
from hybridize._ir import Dim, Symbol, TensorType, Value
from hybridize._marks import LAYER_MODULES, OUR_MODULES
from hybridize._ops import creation
from hybridize._ops.mode import eagerly
from hybridize._ops.scalar import STORAGE, Scalar
from hybridize._ops.tensor import Count, Tensor, contents_of, value_of, wrap
from hybridize._trees import is_dataclass_instance, remake_tuple

if TYPE_CHECKING:
    from hybridize._capture.state.machine import Machine

_MIRRORED = (list, dict, collections.OrderedDict)


def is_library(module: object) -> bool:
    """Whether a module of this name is ours, NumPy's or the standard library's."""
    package = str(module).partition(".")[0]
    return package in OUR_MODULES or package == "numpy" or package in sys.stdlib_module_names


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
        self.has_shared = False  # one stand-in serves for two of them
        # Tuples that were made anew to hold stand-ins: each with its origin and the real one.
        self._tuples: dict[int, tuple[object, Origin, object]] = {}
        self.size_samples: dict[Symbol, tuple[Origin, int]] = {}
        self.specialized: list[Specialized] = []
        # Floats not yet seen to change, and numbers made from them: (value, the inputs behind it).
        self.steady: dict[Value, tuple[Any, tuple[Input, ...]]] = {}
        self._constant_integers: set[Hashable] = set()  # among the arguments
        self.labels: dict[int, str] = {}
        self.items: dict[Hashable, Any] = {}
        self.tensors: dict[int, Tensor] = {}
        # Slices and reshapes of arguments, each with its argument and the value that that had.
        self.views: dict[Tensor, tuple[Tensor, Value]] = {}
        # The arguments that were written between the making of a view and a use of it.
        self.changed_under_views: list[Tensor] = []
        self.arrays: dict[int, Tensor] = {}
        self.guarded_arrays: dict[int, np.ndarray] = {}

    # Origins.

    def label(self, owner: object) -> str:
        return self.labels.get(id(owner)) or type(owner).__name__

    def slot_label(self, owner: object, key: str) -> str:
        """How messages name a variable, an attribute or the content of an object."""
        if isinstance(owner, memory.Globals):
            return key
        label = self.fetched[id(owner)][0].label if id(owner) in self.fetched else self.label(owner)
        return label if key.startswith("<") else f"{label}.{key}"

    def source_of(self, stand_in: object) -> tuple[Origin, object] | None:
        """Where each call finds the object that a stand-in is for, and the one that this call has."""
        if id(stand_in) in self._tuples:
            return self._tuples[id(stand_in)][1:]
        if self.m.foreign and (source := self.m.foreign.sources.get(id(stand_in))) is not None:
            return self.origin_of(source), source
        return self.fetched.get(id(stand_in))

    def origin_of(self, owner: object) -> Origin:
        if (source := self.source_of(owner)) is not None:
            return source[0].through(source[0].expression)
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
        if self._has_varying_namespace(owner):
            return self._varying_slot_origin(owner, key)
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

    def _has_varying_namespace(self, owner: object) -> bool:
        """Whether each call may find the attributes in another dict."""
        return self.source_of(owner) is not None or issubclass(type(owner), threading.local)

    def _varying_slot_origin(self, owner: object, key: str) -> tuple[Origin, kinds.Guard]:
        home = self.origin_of(owner)
        if (member := memory.member_descriptor(owner, key)) is not None:
            expression = f"member_value({self.guards.name(member)}, {home.expression})"
        else:
            expression = f"namespace_of({home.expression}).get({key!r}, UNSET)"
        origin = Origin((home.key, key), expression, f"{home.label}.{key}", home.root)
        return origin, kinds.Holds(origin, "is not set", f"{expression} is UNSET")

    def _real(self, owner: object) -> object:
        source = self.source_of(owner)
        return owner if source is None else source[1]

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
        value = memory.read_real(self._real(owner), key)
        if value is UNSET:
            self.guards.add(unset)
            return UNSET
        is_constant_of_library = (
            type(value) is float
            and isinstance(owner, memory.Globals)
            and is_library(owner.names.get("__name__"))
        )
        if is_constant_of_library and origin.key not in self.policy.changing:
            self.guard_value(origin, value)
            return value
        return self.take(origin, value)

    def read_names(self, owner: object) -> tuple[str, ...]:
        names = tuple(vars(self._real(owner)))
        if self._has_varying_namespace(owner):
            space = f"namespace_of({self.origin_of(owner).expression})"
        else:
            space = self.guards.name(self._namespace(owner))
        test = f"tuple({space}) == {self.guards.name(names)}"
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

    def may_vary(self, origin: Origin, value: object) -> bool:
        """Whether a value may be fetched on each call. If not, the graph is for this very one."""
        return origin.key not in self.policy.pinned and id(value) not in self.policy.by_identity

    def take(self, origin: Origin, value: Held, changing: bool = False) -> Held:
        """What the interpreter sees for an outside value."""
        changing = changing or origin.key in self.policy.changing
        may_vary = self.may_vary(origin, value)
        foreign.notice(self.m, value)
        if self.m.foreign and (taken := self.m.foreign.take(origin, value, changing)) is not UNSET:
            return taken
        if type(value) is Count:
            self.guards.add(kinds.HasClass(origin, "is a tensor's size", Count))
            origin = origin.through(f"{self.guards.name(int)}({origin.expression})")
            value = int(value)
        if number_kind(value) is not None:
            return self._take_number(origin, value, changing, may_vary)
        if changing and may_vary and not isinstance(value, np.str_):
            # Only as an argument does an array become a tensor, whose arithmetic is not NumPy's.
            if isinstance(value, np.ndarray) and not origin.is_argument:
                return self._take_array(origin, value)
            scalars = np.generic if origin.is_argument else np.floating
            if isinstance(value, Tensor | np.ndarray | scalars):
                return self.take_tensor(origin, value)
            if type(value) in _MIRRORED or is_dataclass_instance(value):
                return self._mirror(origin, value)
        is_tuple = memory.native_base(type(value)) is tuple  # `sys.flags` cannot be made anew
        if is_tuple and (changing or not is_constant(value)):
            return self._take_tuple(origin, value, changing)
        self.guard_value(origin, value)
        return value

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

    def guard_device(self, origin: Origin, given: object) -> str:
        """The device of an input or an outside tensor, on which the graph depends from here on."""
        device = _device_of(given)
        test = f"{self.guards.name(_device_of)}({origin.expression}) == {device!r}"
        self.guards.add(kinds.Holds(origin, f"is on {device}", test))
        return device

    def _take_number(self, origin: Origin, value: object, changing: bool, may_vary: bool) -> Held:
        kind: Any = number_kind(value)
        if self.policy.portable:
            proven, steady = origin.is_argument, False
        else:
            # An argument is fetched anew on each call, but that does not show that it changes.
            seen = origin.key in self.policy.changing or (changing and not origin.is_argument)
            proven = (seen and kind is not bool) or (
                kind is int and origin.key in self.policy.counts
            )
            if kind is int and origin.is_argument and may_vary and not proven:
                self._constant_integers.add(origin.key)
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

    def suspect_counts(self) -> None:
        """A loop begins. Start again with the integer arguments as inputs, to see if they count it."""
        policy = self.policy
        if (untried := self._constant_integers - policy.tried_counts) and not policy.pins_numbers:
            policy.counts |= untried
            policy.tried_counts |= untried
            raise Restart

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
        if self._is_taken(origin, value):
            return self.shared[id(value)]
        foreign.notice(self.m, value)
        self._guard_class(origin, value)
        tensor = self.shared[id(value)] = self._tensor_input(origin, value, type)
        self.fetched[id(tensor)] = (origin, value)
        if self.policy.tells_kinds:
            given_tensors.make_view_like(tensor, value)
        return tensor

    def _tensor_input(self, origin: Origin, value: Held, type: TensorType | None) -> Tensor:
        where = origin.expression
        if self.m.foreign and self.m.foreign.is_tensor(value):
            front_end = self.m.foreign.front_end
            front_end.require_plain(value)
            sample = front_end.lift(value)
            fetch = f"{self.guards.name(front_end.lift)}({where})"
        else:
            with eagerly():
                sample = creation.as_tensor(value)
            fetch = f"({where} if type({where}) is Tensor else as_tensor({where}))"
        shape = sample.type.shape
        type = type or TensorType(sample.dtype, self._sizes(origin, shape))
        test = f"{where}.dtype == {self.guards.name(value.dtype)}"
        claim = f"is {sample.dtype} with {sample.ndim} axes"
        self.guards.add(kinds.Holds(origin, claim, f"{test} and {where}.ndim == {sample.ndim}"))
        dims = [self._guard_size(origin, axis, d, shape) for axis, d in enumerate(type.shape)]
        return self.add_input(origin, type.with_shape(dims), fetch, sample)

    def _is_taken(self, origin: Origin, value: object) -> bool:
        """Whether the stand-in that was made for the same object, found elsewhere, is to serve."""
        if not self.policy.shares_aliases or id(value) not in self.shared:
            return False
        self.fetched[id(origin)] = (origin, value)
        self.has_shared = True
        return True

    def _guard_class(self, origin: Origin, value: object) -> None:
        if type(value) in PLAIN_ARRAYS and not self.policy.tells_kinds:
            test = f"type({origin.expression}) in PLAIN"
            self.guards.add(kinds.Holds(origin, "is a plain tensor or array", test))
        elif self.policy.tells_kinds:
            self._guard_kind(origin, value)
        else:
            self.guard_layout(origin, value)

    def _guard_kind(self, origin: Origin, value: object) -> None:
        self.guard_layout(origin, value)
        viewing = given_tensors.viewing_of(value)
        name = self.guards.name
        test = f"{name(given_tensors.viewing_of)}({origin.expression}) == {name(viewing)}"
        claim = "is no view" if viewing == given_tensors.NO_VIEW else "is a view"
        self.guards.add(kinds.Holds(origin, claim, test))

    def is_given_array(self, value: object) -> bool:
        """Whether this is a tensor that stands for a NumPy array of the caller's."""
        return isinstance(value, Tensor) and isinstance(self._real(value), np.ndarray)

    def require_kind(self, tensor: Tensor) -> None:
        """From here on it matters whether an input was given as a tensor, a view or an array."""
        origin, given = self.fetched[id(tensor)]
        is_view = given_tensors.viewing_of(given) != given_tensors.NO_VIEW
        if (is_view or isinstance(given, np.ndarray)) and not self.policy.tells_kinds:
            self.policy.tells_kinds = True
            raise Restart
        self._guard_kind(origin, given)

    def add_input(self, origin: Origin, type: TensorType, fetch: str, sample: Held) -> Tensor:
        trace = self.m.trace
        cell = trace.parameter(type, origin.label)
        tensor = given_tensors.of_same_class(sample, cell, self.policy.portable)
        entry = Input(origin, value_of(tensor), fetch, sample, tensor)
        self.inputs[entry.parameter] = entry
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
        is_unchanged = all(new is old for new, old in zip(items, value, strict=True))
        return value if is_unchanged else self.tuple_of(origin, value, items)

    def tuple_of(self, origin: Origin, value: tuple[Any, ...], items: list[Any]) -> Held:
        """The stand-in for a tuple whose items have been taken. Each call may have an equal one."""
        made = remake_tuple(type(value), items)
        if items:  # there is only one empty tuple
            self._tuples[id(made)] = (made, origin, value)
        return made

    def guard_layout(self, origin: Origin, value: object) -> None:
        self.guards.add(kinds.HasClass(origin, f"is a {type(value).__name__}", type(value)))
        self._guard_items(origin, value)

    def _mirror(self, origin: Origin, value: object) -> Held:
        """A stand-in for a container whose identity does not matter, only what it holds."""
        return self.mirror(origin, value, lambda at, key, item: self.take(at, item, True))

    def mirror(
        self, origin: Origin, value: Held, take: Callable[[Origin, Held, Held], Held]
    ) -> Held:
        if self._is_taken(origin, value):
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

    # NumPy arrays that are no arguments.

    def _take_array(self, origin: Origin, array: np.ndarray) -> np.ndarray:
        """A stand-in for an array that keeps being replaced."""
        if not self._is_taken(origin, array):
            self.guard_layout(origin, array)
            twin = self.shared[id(array)] = array.view()
            self.fetched[id(twin)] = (origin, array)
        return self.shared[id(array)]

    def guard_array(self, array: np.ndarray) -> None:
        self.guarded_arrays[id(array)] = array
        me = self.origin_of(array).expression
        test = f"{me}.shape == {array.shape} and {me}.dtype == {self.guards.name(array.dtype)}"
        claim = f"is {array.dtype} of shape {array.shape}"
        self.guards.add(kinds.Holds(self.origin_of(array), claim, test))

    def array_input(self, array: np.ndarray) -> Tensor:
        """An outside NumPy array as a graph input, so that changes to its elements are seen."""
        if id(array) not in self.arrays:
            self.guarded_arrays[id(array)] = array
            self.arrays[id(array)] = self._tensor_input(self.origin_of(array), array, None)
        return self.arrays[id(array)]._snapshot()

    def array_constant(self, array: np.ndarray) -> Held:
        """A copy of an outside NumPy array for NumPy itself to read, guarded by its elements."""
        key = ("array", id(array))
        if key not in self.items:
            self.items[key] = array.copy()
            self.guarded_arrays[id(array)] = array
            origin = self.origin_of(array)
            test = f"same_array({origin.expression}, {self.guards.name(self.items[key])})"
            self.guards.add(kinds.Holds(origin, "has the same elements", test))
        return self.items[key]


def _device_of(given: object) -> str:
    """Numbers, and inputs of which only a spec is known, count as the CPU's."""
    return str(getattr(contents_of(given) if isinstance(given, Tensor) else given, "device", "cpu"))
