"""What a loader makes of each batch before it is due: padding, layers and tensors."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any, Literal, get_args

from graphtap.batch import Batch, Device
from graphtap.layers import NO_LAYERS, LayerFormat, check_format
from graphtap.padding import Padding
from graphtap.protocol.errors import InvalidRequest

OutputKind = Literal["batch", "pyg", "dgl"]


class Output:
    def __init__(
        self, kind: str, device: Device, layers: LayerFormat | None, padding: Padding | None
    ) -> None:
        if kind not in get_args(OutputKind) or (device is not None and kind == "batch"):
            raise InvalidRequest(
                'output is "batch", "pyg" or "dgl", and device needs "pyg" or "dgl".'
            )
        if kind == "dgl" and (layers is not None or padding):
            raise InvalidRequest('output="dgl" gives blocks, and takes neither layers nor pad_to.')
        if kind == "dgl" and not find_spec("dgl"):
            raise InvalidRequest('output="dgl" needs DGL, which is not installed.')
        if layers is not None:
            check_format(layers)
            if padding and not padding.is_by_hop:
                raise InvalidRequest(NO_LAYERS["padded"])
        if kind != "batch":  # Not in several prefetching threads at once.
            import_module(f"graphtap.{kind}_data")
        if (kind, layers) == ("pyg", "csr"):
            from graphtap.tensors import spend_beta_warning

            spend_beta_warning()
        if device is not None:
            from graphtap.tensors import resolve_device

            device = resolve_device(device)
        self.kind, self.device, self._layers, self._padding = kind, device, layers, padding

    @property
    def takes_work(self) -> bool:
        return bool(self.kind != "batch" or self._layers or self._padding)

    def of(self, batch: Batch) -> Any:
        if self._padding:
            batch = batch._padded(self._padding)
        if self.kind == "pyg":
            return batch.to_pyg(self.device, self._layers)
        if self.kind == "dgl":
            return batch.to_dgl(self.device)
        if self._layers:
            batch._make_layers(self._layers)
        return batch
