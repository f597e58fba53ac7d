"""`module:object` for code that was written for MXNet or Paddle."""

from __future__ import annotations

import inspect
import sys
from typing import Any

from hybridize import compat
from hybridize._formats import model_names


def find_object(name: str, params: Any = None) -> Any:
    """The object as something that takes tensors. Its module may import `mxnet` or `paddle`."""
    compat.install()
    found = model_names.find_object(name, params)
    blocks = sys.modules.get("hybridize.compat.mxnet.gluon.block")
    if blocks is None or not isinstance(found, blocks.Block):
        return found
    if isinstance(found, blocks.HybridBlock) and found._graphs.last_call is not None:
        return found.to_module()
    return _over_tensors(found)


def _over_tensors(block: Any) -> Any:
    from hybridize.compat.mxnet._array import NDArray, unwrap
    from hybridize.compat.mxnet.gluon.block import HybridBlock

    def call(*tensors: Any) -> Any:
        return unwrap(block(*[NDArray(tensor) for tensor in tensors]))

    parameters = list(inspect.signature(block.forward).parameters.values())
    if type(block).forward is HybridBlock.forward:  # which passes `F` and the weights itself
        _, *rest = inspect.signature(block.hybrid_forward).parameters.values()
        parameters = [p for p in rest if p.name not in block._reg_params]
    vars(call)["__signature__"] = inspect.Signature(parameters)
    return call
