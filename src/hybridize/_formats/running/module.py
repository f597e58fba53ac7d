"""`LoadedModel`: the module that `hz.load` returns."""

from __future__ import annotations

import dataclasses
import functools
import io
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from hybridize._capture import structure
from hybridize._capture.spec import InputSpec, spec_of
from hybridize._errors import ArgumentError
from hybridize._formats.hz.archive import read_archive, write_archive
from hybridize._formats.model import MAIN, RANDOM_STATE, Entry, Model, Port, Routine
from hybridize._formats.random_state import random_state
from hybridize._formats.running.entry_call import EntryCall
from hybridize._formats.running.stored_stream import StoredStream
from hybridize._host.probes import Fact, Probe
from hybridize._ir import TensorType, dtypes
from hybridize._marks import trusted
from hybridize._ops import Tensor, devices
from hybridize._ops.device_array import DeviceArray
from hybridize._ops.mode import mode
from hybridize._ops.tensor import array_of, wrap
from hybridize._runtime.backends import probe_table
from hybridize.nn import Module, Parameter
from hybridize.nn._calls import with_arrays_beside

_DEEPEST = 64


class _Contents:
    """The graphs of a loaded model and their compiled code, which its copies share."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.on_gpus: dict[str, dict[str, Tensor]] = defaultdict(dict)
        doubles = any(tensor.dtype == dtypes.float64 for tensor in model.tensors.values())
        default = dtypes.float64 if doubles else dtypes.float32
        self.functions = {k: EntryCall(e, model.source, default) for k, e in model.entries.items()}

    def __deepcopy__(self, memo: Any) -> _Contents:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        entries = {name: _complete(function, True) for name, function in self.functions.items()}
        file = io.BytesIO()
        write_archive(dataclasses.replace(self.model, entries=entries), file)
        return _unpickle, (file.getvalue(), self.model.source)

    @trusted
    def call(
        self,
        name: str,
        training: bool,
        state: dict[str, Tensor],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        flat: bool,
    ) -> Any:
        function = self.functions[name]
        inputs = function.leaves(args, kwargs)
        routine = function.routine([x.type for x in inputs], training)
        names = routine.state + routine.writes
        if RANDOM_STATE in names or not all(map(state.__contains__, names)):
            # A graph that was built late may have brought constants of its own.
            state = self._late(names, state, inputs) | state | {RANDOM_STATE: random_state()}
        if routine.is_generator:
            build = list if flat else functools.partial(structure.unflatten, function.results)
            return StoredStream(function.runner(routine), routine, inputs, state, build).items()
        outputs = function.run(routine, inputs, state, training)
        return outputs if flat else structure.unflatten(function.results, outputs)

    def _late(
        self, names: Sequence[str], state: Mapping[str, Tensor], inputs: list[Tensor]
    ) -> dict[str, Tensor]:
        """The constants that `state` lacks, on the device of the call."""
        late = {n: self.model.tensors[n] for n in names if n not in state and n != RANDOM_STATE}
        if late and (gpu := devices.gpu_of([inputs, list(state.values())], strict=False)):
            for name in late.keys() - self.on_gpus[gpu].keys():
                self.on_gpus[gpu][name] = wrap(devices.moved_array(array_of(late[name]), gpu))
            return self.on_gpus[gpu]
        return late


def _unpickle(data: bytes, source: str) -> _Contents:
    return _Contents(read_archive(io.BytesIO(data), source))


class Weights(Module):
    """Stands where a layer stood in the original model, so that `state_dict` keys survive."""

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        raise ArgumentError(
            "This part of a loaded model only holds weights. Call the whole model, or save the "
            "part as an entry point."
        )


_SAMPLE = Weights()


def _is_taken(owner: Module, name: str) -> bool:
    return hasattr(type(owner), name) or hasattr(owner, name)


@trusted
def _is_recorded() -> bool:
    return mode.trace is not None


class EntryPoint:
    """One function of a loaded model."""

    def __init__(self, model: LoadedModel, name: str) -> None:
        self.model, self.name = model, name

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.model._call(self.name, args, kwargs, False)

    def flat(self, /, *args: Any, **kwargs: Any) -> list[Tensor]:
        """The same call, giving one tensor for each of `outputs`. A generator yields such lists."""
        outputs: list[Tensor] = self.model._call(self.name, args, kwargs, True)
        return outputs

    @property
    def inputs(self) -> list[InputSpec]:
        function = self.model._program.functions[self.name]
        ports, routine = function.entry.inputs, function.last_used
        if routine is None:
            return [_spec(port) for port in ports]
        return _specs(routine, routine.input_types, [port.name for port in ports])

    @property
    def is_generator(self) -> bool:
        routine = self.model._program.functions[self.name].last_used
        return routine is not None and routine.is_generator

    @property
    def _unused(self) -> set[str]:
        """The inputs that no output needs. `inputs` leaves them out, and calls may give them."""
        return self.model._program.functions[self.name].unused

    @property
    def _declared(self) -> list[str]:
        return self.model._program.functions[self.name].declared

    @property
    def outputs(self) -> list[InputSpec]:
        function = self.model._program.functions[self.name]
        names, routine = function.entry.output_names, function.last_used
        if routine is None:
            return [_spec(Port(name)) for name in names]
        return _specs(routine, routine.output_types, names)

    def __repr__(self) -> str:
        return f"{self.name}({self.inputs}) -> {self.outputs}"


def _specs(routine: Routine, types: list[TensorType], names: list[str]) -> list[InputSpec]:
    known = routine.demanded_sizes()
    return [spec_of(type.substitute(known), name) for type, name in zip(types, names, strict=True)]


def _spec(port: Port) -> InputSpec:
    spec = spec_of(TensorType(port.dtype or dtypes.float32, port.shape or ()), port.name)
    if port.shape is None:
        object.__setattr__(spec, "shape", None)  # not even the rank is known before a call
    return spec


class LoadedModel(Module):
    """A model from a file. Call it, or one of its `entry_points`, by position or by name."""

    __slots__ = ("_kept",)  # not in `__dict__`, to which it refers, and so not in copies either

    def __init__(self, model: Model) -> None:
        super().__init__()
        self._program = _Contents(model)
        self._places: dict[str, tuple[tuple[str, ...], str]] = {}
        self._unlisted = {name: _cell(model, name) for name in model.tensors}
        for key, name in model.keys.items():
            self._places.setdefault(name, self._place(key, self._unlisted[name], model.keys))
        for name in self._places:
            del self._unlisted[name]
        self.eval()

    def _place(
        self, key: str, tensor: Tensor, keys: Mapping[str, str]
    ) -> tuple[tuple[str, ...], str]:
        """Put a tensor where its key says. Parts that cannot name a member stay joined."""
        owner: Module = self
        parts, depth = key.split("."), 0
        while depth < min(len(parts) - 1, _DEEPEST) and parts[depth]:
            part, rest = parts[depth], ".".join(parts[depth + 1 :])
            child = vars(owner).get(part)
            if ".".join(parts[: depth + 1]) in keys or not rest or hasattr(_SAMPLE, rest):
                break
            if type(child) is not Weights:
                if _is_taken(owner, part):
                    break
                child = vars(owner)[part] = Weights()
            owner, depth = child, depth + 1
        last = ".".join(parts[depth:])
        while _is_taken(owner, last):
            last += "_"
        setattr(owner, last, tensor)
        if not isinstance(tensor, Parameter):
            owner._buffer_names[last] = True
        return tuple(parts[:depth]), last

    def _state(self) -> dict[str, Tensor]:
        """The tensors as they are now: the user may have replaced any of them."""
        state = dict(self._unlisted)
        for name, (path, last) in self._places.items():
            owner: Any = self
            for part in path:
                owner = getattr(owner, part, None)
                if type(owner) is not Weights:
                    raise ArgumentError(
                        f"The layer {part!r} of a loaded model was replaced, but its graph is "
                        "fixed. Change its weights, or add layers after the model."
                    )
            tensor = getattr(owner, last, None)
            if not isinstance(tensor, Tensor):
                raise ArgumentError(f"The loaded model needs {name!r} to be a tensor.")
            if owner.training != self.training:
                raise ArgumentError(
                    f"A loaded model runs in one mode, but {'.'.join(path)} is in another. "
                    "Call train() or eval() on the whole model."
                )
            state[name] = tensor
        return state

    def _constants(self) -> Iterable[Tensor]:
        return self._unlisted.values()

    def _kept_state(self) -> dict[str, Tensor]:
        """`_state`, kept from call to call: finding it takes long, and checking it does not."""
        kept = getattr(self, "_kept", None)
        if kept is None or kept[1] is not vars(self) or kept[0].first_failure(0) != kept[0].end:
            probes = probe_table([*self._probes()])
            kept = self._kept = probes, vars(self), self._state()
        state: dict[str, Tensor] = kept[2]
        return state

    def _probes(self) -> Iterable[Probe]:
        """All that `_state` reads."""
        found: dict[Any, Probe] = {}
        for path, last in self._places.values():
            owner: Any = self
            for key in (*path, last):
                members = getattr(owner, "__dict__", {})
                if owner is not self:
                    found[id(owner), 0] = Probe(Fact.TYPE, owner, None, type(owner))
                    found[id(owner), 1] = Probe(Fact.ATTRIBUTE, owner, "__dict__", members)
                for name in (key, "training"):
                    found[id(owner), name] = Probe(Fact.ITEM, members, name, members.get(name))
                owner = members.get(key)
        return found.values()

    def _call(self, name: str, args: Any, kwargs: Any, flat: bool) -> Any:
        if DeviceArray.in_use and not _is_recorded():
            args, kwargs = with_arrays_beside(self, args, kwargs)
        state = self._state() if _is_recorded() else self._kept_state()
        return self._program.call(name, self.training, state, args, kwargs, flat)

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._call(self._main(), args, kwargs, False)

    def _main(self) -> str:
        names = self.entry_points
        if MAIN not in names and len(names) > 1:
            raise ArgumentError(
                f"This model has the entry points {', '.join(names)}. "
                f"Call one of them, as in model.{names[0]}(...)."
            )
        return MAIN if MAIN in names else names[0]

    @property
    def entry_points(self) -> tuple[str, ...]:
        return tuple(self._program.functions)

    def entry_point(self, name: str | None = None) -> EntryPoint:
        """The entry point of that name, or the one that calling the model runs."""
        if name is not None and name not in self.entry_points:
            known = ", ".join(self.entry_points)
            raise ArgumentError(f"This model has no entry point {name!r}. It has {known}.")
        return EntryPoint(self, name or self._main())

    def __getattr__(self, name: str) -> Any:
        if name != "_program" and name in self._program.functions:
            return EntryPoint(self, name)
        return object.__getattribute__(self, name)

    @property
    def inputs(self) -> list[InputSpec]:
        return self.entry_point().inputs

    @property
    def outputs(self) -> list[InputSpec]:
        return self.entry_point().outputs

    @property
    def preprocess(self) -> dict[str, Any] | None:
        return self._program.model.preprocess

    @property
    def labels(self) -> list[str] | None:
        return self._program.model.labels

    @property
    def assets(self) -> dict[str, bytes]:
        return self._program.model.assets

    def __repr__(self) -> str:
        lines = [f"  {EntryPoint(self, name)}\n" for name in self.entry_points]
        return f"LoadedModel({self._program.model.source!r},\n{''.join(lines)})"


def _cell(model: Model, name: str) -> Tensor:
    tensor = wrap(array_of(model.tensors[name]))
    if name not in model.trainable:
        return tensor
    return Parameter(tensor, requires_grad=name not in model.frozen)


def _complete(function: EntryCall, with_training: bool) -> Entry:
    """The entry with its routines built, for the ranks of the last call if the file has none."""
    from hybridize._formats.making.narrowing import completed  # loading alone does not need it

    entry = function.entry
    if entry.build is None:
        return entry
    if function.last_used is None:
        raise ArgumentError(
            f"{function.source} does not give the shapes of {[p.name for p in entry.inputs]}. "
            "Pass an input_spec (--input on the command line), or call the model once first."
        )
    return completed(entry, function.last_used.input_types, with_training)


def snapshot(
    loaded: LoadedModel, names: Mapping[str, str], input_spec: Any, with_training: bool
) -> Model:
    """The record of a loaded model as it is now. `names` maps new entry points to its own."""
    from hybridize._formats.making.narrowing import with_spec

    program, state = loaded._program, loaded._state()
    functions = {new: program.functions[old] for new, old in names.items()}
    given = {name: function.entry for name, function in functions.items()}
    entries = {
        name: _complete(functions[name], with_training) if entry is given[name] else entry
        for name, entry in with_spec(given, input_spec, program.model.source).items()
    }
    tensors = program.model.tensors | {
        name: wrap(np.asarray(array_of(cell))) for name, cell in state.items()
    }
    routines = [routine for entry in entries.values() for routine in entry.routines]
    used = {*program.model.keys.values(), *(n for r in routines for n in r.state + r.writes)}
    tensors = {name: tensor for name, tensor in tensors.items() if name in used}
    frozen = {name for name in program.model.trainable if not state[name].requires_grad}
    return dataclasses.replace(program.model, entries=entries, tensors=tensors, frozen=frozen)
