"""CUDA graphs for the engine. On a GPU, launching its small kernels takes longer than running them."""

from collections import OrderedDict
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from udbm_plugin.archs.layers import Window
from udbm_plugin.inference.engine.unet import Engine, Timed

_KEPT = 12  # shapes and times; a graph holds on to its memory


class _Capture(NamedTuple):
    graph: torch.cuda.CUDAGraph
    image: Tensor
    output: Tensor
    timed: Timed  # the graph reads these weights, which the engine's cache may drop


class GraphedEngine:
    """Runs a shape and time plainly the first time, which also warms it up, and replays it from the second on."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.captures: OrderedDict[object, _Capture | None] = OrderedDict()

    def __call__(
        self, image: Tensor, time: float | None, window: Window | None, progress: Callable[[float], None]
    ) -> Tensor:
        key = image.shape, time, window
        if key not in self.captures:
            self.captures[key] = None
            if len(self.captures) > _KEPT:
                self.captures.popitem(last=False)
            return self.engine(image, self.engine.at(time), window, progress)
        self.captures.move_to_end(key)
        with torch.cuda.device(image.device):
            capture = self.captures[key] = self.captures[key] or self._capture(image, time, window)
            capture.image.copy_(image)
            capture.graph.replay()
        progress(1)
        return capture.output.clone()

    def _capture(self, image: Tensor, time: float | None, window: Window | None) -> _Capture:
        graph, image, timed = torch.cuda.CUDAGraph(), image.clone(), self.engine.at(time)
        with torch.cuda.graph(graph, stream=torch.cuda.Stream(), capture_error_mode="thread_local"):
            output = self.engine(image, timed, window, lambda _: None)
        return _Capture(graph, image, output, timed)
