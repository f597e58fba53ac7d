"""`mx.mod.Module`, for inference."""

from __future__ import annotations

from typing import Any

from hybridize._errors import ArgumentError, UnsupportedError
from hybridize.compat._common import (
    listed,
    missing_name,
    only,
    publish,
)
from hybridize.compat.mxnet import autograd, io, model
from hybridize.compat.mxnet import initializer as init
from hybridize.compat.mxnet import ndarray as nd
from hybridize.compat.mxnet import symbol as sym
from hybridize.compat.mxnet._array import NDArray
from hybridize.compat.mxnet.gluon.block import SymbolBlock
from hybridize.compat.mxnet.symbol import _running


class Module:
    def __init__(
        self,
        symbol: sym.Symbol,
        data_names: Any = ("data",),
        label_names: Any = ("softmax_label",),
        context: Any = None,
    ) -> None:
        self.symbol, self.data_names = symbol, list(data_names)
        self.label_names = list(label_names or ())
        self._label_shapes = None  # scripts hand it back to `bind`
        self.output_names = symbol.list_outputs()
        self._block = SymbolBlock(symbol, [sym.var(name) for name in data_names])
        self._block.params.reset_ctx(context)
        self._context = context
        self._outputs: list[NDArray] | None = None

    @staticmethod
    def load(prefix: Any, epoch: int, **kwargs: Any) -> Module:
        graph, weights, statistics = model.load_checkpoint(prefix, epoch)
        module = Module(graph, **kwargs)
        module.set_params(weights, statistics)
        return module

    def bind(
        self,
        data_shapes: Any,
        label_shapes: Any = None,
        for_training: bool = True,
        inputs_need_grad: bool = False,
        force_rebind: bool = False,
        grad_req: str = "write",
    ) -> None:
        """Check the inputs' names. One graph serves every size."""
        only(
            "Module.bind", "inputs_need_grad", inputs_need_grad, False, instead="gluon.SymbolBlock"
        )
        names = [item[0] for item in data_shapes]
        if sorted(names) != sorted(self.data_names):
            raise ArgumentError(f"data_shapes names {names}, but data_names is {self.data_names}.")
        self.data_shapes, self._for_training = data_shapes, for_training

    def init_params(self, initializer: Any = None) -> None:
        """A variable's own initialiser comes first."""
        if "data_shapes" not in vars(self):
            raise ArgumentError("Call bind(data_shapes) before init_params.")
        graph, shapes = self.symbol, {item[0]: item[1] for item in self.data_shapes}
        types, _ = _running.infer(graph._path, graph._graph, shapes, {})
        for name, parameter in self._block.params.items():
            array = nd.zeros(types[name].shape)
            if own := graph._variables()[name].attributes.get("__init__"):
                init.create(own)._init_weight(name, array)
            else:
                (initializer or init.Uniform(0.01))(name, array)
            parameter.set_data(array)

    def save_checkpoint(self, prefix: Any, epoch: int) -> None:
        model.save_checkpoint(prefix, epoch, self.symbol, *self.get_params())

    def set_params(
        self,
        arg_params: Any,
        aux_params: Any,
        allow_missing: bool = False,
        force_init: bool = True,
        allow_extra: bool = False,
    ) -> None:
        """As in MXNet, values that the symbol does not read are skipped."""
        only("Module.set_params", "force_init", force_init, True)
        self._block.params.load_dict(
            {**arg_params, **(aux_params or {})}, None, allow_missing, True
        )

    def get_params(self) -> tuple[dict[str, NDArray], dict[str, NDArray]]:
        values = {name: parameter.data() for name, parameter in self._block.params.items()}
        statistics = {name: values.pop(name) for name in self.symbol.list_auxiliary_states()}
        return values, statistics

    def forward(self, data_batch: Any, is_train: bool | None = None) -> None:
        """Without `is_train`, the mode is the `for_training` of `bind`, as in MXNet."""
        if "_for_training" not in vars(self):
            raise ArgumentError("Call bind(data_shapes, for_training=False) before forward.")
        names = [item[0] for item in self.data_shapes]  # a batch is in the order that was bound
        if len(data_batch.data) != len(names):
            raise ArgumentError(f"The batch has {len(data_batch.data)} arrays for {names}.")
        arrays = [data_batch.data[names.index(name)] for name in self.data_names]
        with autograd.pause(self._for_training if is_train is None else is_train):
            self._outputs = listed(self._block(*[nd.array(x, self._context) for x in arrays]))

    def get_outputs(self, merge_multi_context: bool = True) -> list[Any]:
        if self._outputs is None:
            raise ArgumentError("There are no outputs yet. Call forward first.")
        return self._outputs if merge_multi_context else [[x] for x in self._outputs]

    def predict(self, eval_data: Any, always_output_list: bool = False) -> Any:
        batches = (
            eval_data if isinstance(eval_data, io.NDArrayIter) else [io.DataBatch([eval_data])]
        )
        rows = []
        for batch in batches:
            self.forward(batch, is_train=False)
            rows.append([x[: x.shape[0] - (batch.pad or 0)] for x in self.get_outputs()])
        outputs = [nd.concatenate(list(column)) for column in zip(*rows, strict=True)]
        return outputs if always_output_list or len(outputs) != 1 else outputs[0]

    def __getattr__(self, name: str) -> Any:
        if name in ("fit", "backward", "update", "init_optimizer", "forward_backward"):
            raise UnsupportedError(
                f"Module only does inference, so it has no {name}. Train with gluon.SymbolBlock "
                "and gluon.Trainer."
            )
        raise missing_name("Module", name, dir(Module))


__getattr__, __dir__ = publish(globals())
