"""Opening symbols: MXNet's JSON, and the `.hz` file that `export` writes."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

import hybridize as hz
from hybridize._errors import ArgumentError, UnsupportedError
from hybridize._formats.mxnet.importer import _is_statistic
from hybridize._formats.mxnet.symbol import SymbolNode, parse_symbol, read_symbol
from hybridize._formats.operators.table import parsing
from hybridize._formats.untrusted_files import as_path
from hybridize._marks import trusted
from hybridize.compat.mxnet import ndarray
from hybridize.compat.mxnet._array import NDArray
from hybridize.compat.mxnet._recording import gradient_mode
from hybridize.compat.mxnet.symbol._symbol import Symbol, of_graph


def input_names(count: int) -> list[str]:
    return ["data"] if count == 1 else [f"data{index}" for index in range(count)]


class _Exported(Symbol):
    """A block that does not run on symbols has only its `.hz` file."""

    def __init__(self, path: Path) -> None:
        self._path, self._loaded = path, hz.load(path)
        self._inputs = input_names(len(self._loaded.inputs))

    def __reduce__(self) -> tuple[Any, ...]:
        return object.__new__, (_Exported,), vars(self)

    def __getattr__(self, name: str) -> Any:
        if name == "_heads":
            raise UnsupportedError(
                f"{self._path} has none of MXNet's nodes to take apart, since its block does not "
                "run on symbols. Export a block that returns the values you need."
            )
        return super().__getattr__(name)

    def _variables(self) -> dict[str, SymbolNode]:
        names = [*self._inputs, *self._loaded.state_dict()]
        return {name: SymbolNode("null", name) for name in names}

    def list_auxiliary_states(self) -> list[str]:
        return [name for name in self.list_inputs() if _is_statistic(name, ())]

    def list_outputs(self) -> list[str]:
        return [str(spec.name) for spec in self._loaded.outputs]

    def __len__(self) -> int:
        return len(self._loaded.outputs)

    def _weights(self, file: Any) -> dict[str, NDArray]:
        if as_path(file).exists() and as_path(file).suffix != ".hz":
            return ndarray.load(file)
        epoch, saved = re.search(r"-(\d+)\.params$", str(file)), self._loaded.assets.get("epoch")
        if epoch and saved and int(epoch[1]) != int(saved):
            raise ArgumentError(
                f"There is no {file}, and {self._path} holds epoch {int(saved)}. Export each epoch "
                "that you want to keep under a prefix of its own."
            )
        kinds = dict.fromkeys(self.list_auxiliary_states(), "aux")
        return {
            f"{kinds.get(k, 'arg')}:{k}": NDArray(x) for k, x in self._loaded.state_dict().items()
        }

    @trusted
    def _run(self, values: dict[str, Any], training: bool, recording: bool) -> list[hz.Tensor]:
        program, inputs = self._loaded._program, [values[name] for name in self._inputs]
        state = {name: values[key] for key, name in program.model.keys.items()}
        with gradient_mode():
            return program.call("forward", training, state, inputs, {}, True)


def load(fname: Any) -> Symbol:
    """Open `PREFIX-symbol.json` or, if there is none, the `PREFIX.hz` that `export` wrote."""
    path = as_path(fname)
    exported = path.with_name(path.name.removesuffix("-symbol.json") + ".hz")
    if path.suffix == ".hz":
        return _Exported(path)
    if not path.exists() and exported.exists():
        return _Exported(exported)
    return of_graph(read_symbol(path), path)


def load_json(json_str: str) -> Symbol:
    with parsing("the text", "an MXNet symbol"):
        return of_graph(parse_symbol(json.loads(json_str), "the text"), "the symbol")
