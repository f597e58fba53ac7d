"""Where a call of a graph runs, and where its results belong, from where its inputs are.

A graph names no device but in its transfers. All of it runs on the one GPU that it meets, but its
inputs and results are where they would be imperatively, and the same mixtures are errors.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from hybridize._errors import DeviceError
from hybridize._ir import Block, Graph, Node, Value
from hybridize._ops.control import While
from hybridize._ops.device_array import CPU
from hybridize._ops.devices import Transfer, two_devices
from hybridize._ops.gathering import Scatter, Take
from hybridize._ops.replay import blame


class Location(NamedTuple):
    device: str
    results: tuple[str, ...] = ()  # empty if all is on the CPU


class _Locator:
    def __init__(self, graph: Graph, given: Sequence[str]) -> None:
        # None is for what depends on no tensor, and so is on the graph's device.
        self.devices: dict[Value, str | None] = dict(zip(graph.parameters, given, strict=True))
        self._visit(graph)

    def _visit(self, block: Block) -> None:
        for node in block.nodes:
            try:
                self.devices.update(zip(node.results, self._of_results(node), strict=True))
            except DeviceError as error:
                blame(error, node)
                raise

    def _of_results(self, node: Node) -> list[str | None]:
        if isinstance(node.op, Transfer):
            return [node.op.device]
        if isinstance(node.op, While):
            (body,), starts = node.regions, node.operands[2:]
            self.devices.update(
                zip(body.parameters, [None, *map(self.devices.get, starts)], strict=True)
            )
            self._visit(body)
            return [None, *map(self._either, starts, body.results[1:])]
        if node.regions:
            for arm in node.regions:
                self._visit(arm)
            return [*map(self._either, *(arm.results for arm in node.regions))]
        if node.op.has_effect or node.op.runs_on_host:
            return [None] * len(node.results)
        return [self._common(node, result) for result in node.results]

    def _either(self, *values: Value) -> str | None:
        found = {self.devices[value] for value in values}
        return next(iter(found - {CPU, None}), CPU if found == {CPU} else None)

    def _common(self, node: Node, result: Value) -> str | None:
        """Scalars and indices on the CPU may meet any tensor."""
        indices = node.operands[1:2] if isinstance(node.op, Take | Scatter) else ()
        known = [(x, device) for x in node.operands if (device := self.devices[x])]
        firm = list(
            dict.fromkeys(d for x, d in known if d != CPU or (x.shape and x not in indices))
        )
        if len(firm) > 1:
            raise two_devices(*firm[:2])
        is_from_cpu = known and not result.shape and not any(x.shape for x in node.operands)
        return firm[0] if firm else CPU if is_from_cpu else None


def locate(graph: Graph, given: Sequence[str], default: str) -> Location:
    """`given` are the devices of the parameters, and `default` serves if there is no GPU."""
    devices = _Locator(graph, given).devices
    gpus = sorted({device for device in devices.values() if device and device != CPU})
    if len(gpus) > 1:
        raise DeviceError(
            f"One graph runs on one GPU, but this one meets {gpus[0]} and {gpus[1]}. "
            "Make a graph for each, and move tensors between the calls."
        )
    if not gpus and default == CPU:
        return Location(CPU)
    device = gpus[0] if gpus else default
    return Location(device, tuple(devices[result] or device for result in graph.results))
