"""Recording CUDA graphs. On a GPU, launching a network's small kernels takes longer than running them."""

from collections.abc import Callable

import torch


class Recorder:
    """Its graphs share their working memory, so a replay spoils whatever another one has left there."""

    def __init__(self, device: torch.device) -> None:
        self.stream = torch.cuda.Stream(device)
        self.last: torch.cuda.CUDAGraph | None = None

    def record[T](self, work: Callable[[], T]) -> tuple[torch.cuda.CUDAGraph, T]:
        """`work` must have run before. The tensors that it returns here are filled by each replay."""
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.stream(self.stream):
            # Other threads, such as a loader's or NCCL's, go on using the device meanwhile.
            graph.capture_begin(self.last.pool() if self.last else None, capture_error_mode="thread_local")
            try:
                result = work()
            finally:
                graph.capture_end()
        self.last = graph
        return graph, result
