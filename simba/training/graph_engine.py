"""The step of a single GPU, whose forward and backward are one CUDA graph."""

import torch
from torch import Tensor

from simba.ops.cuda_graph import CudaGraph
from simba.training.engine import Engine


class GraphEngine(Engine):
    _graph: CudaGraph | None = None

    def _fresh_gradients(self, clips: Tensor, labels: Tensor) -> Tensor:
        self.optimizer.zero_grad()  # So the graph writes the gradients instead of adding to them.
        return super()._gradients(clips, labels)

    def _gradients(self, clips: Tensor, labels: Tensor) -> Tensor:
        if self._graph is None:
            statistics = list(self.network.buffers())
            before = [tensor.clone() for tensor in statistics]
            self._graph = CudaGraph(self._fresh_gradients, clips, labels)
            with torch.no_grad():
                for tensor, value in zip(statistics, before, strict=True):
                    tensor.copy_(value)
        return self._graph(clips, labels)

    def _clear_gradients(self) -> None:
        """They are the graph's memory, and must stay."""
