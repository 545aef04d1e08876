"""Replaying the engine's kernels for a size that comes again."""

import threading
from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from udbm_plugin.archs.layers import Window
from udbm_plugin.inference.engine.unet import TIMES_KEPT, Engine, Timed
from udbm_plugin.networks.graphs import Recorder


class _Capture(NamedTuple):
    graph: torch.cuda.CUDAGraph
    image: Tensor
    output: Tensor
    timed: Timed  # the graph reads these weights, which the engine's cache may drop


class GraphedEngine:
    """Runs a shape and time plainly the first time, which also warms it up, and replays it from the second on."""

    def __init__(self, engine: Engine, device: torch.device) -> None:
        self.engine, self.recorder = engine, Recorder(device)
        self.captures: OrderedDict[object, _Capture | None] = OrderedDict()
        self.lock, self.finished = threading.Lock(), torch.cuda.Event()  # callers' threads and streams take turns

    @torch.inference_mode()
    def __call__(
        self, image: Tensor, time: float | None, window: Window | None, progress: Callable[[float], None]
    ) -> Tensor:
        key = image.shape, time, window
        with self.lock, torch.cuda.device_of(image):
            if key not in self.captures:
                self.captures[key] = None
                if len(self.captures) > TIMES_KEPT:
                    self.captures.popitem(last=False)
                output = self.engine(image, self.engine.at(time), window, lambda _: None)
            else:
                self.captures.move_to_end(key)
                capture = self.captures[key] = self.captures[key] or self._capture(image, time, window)
                self.finished.wait()
                capture.image.copy_(image)
                capture.graph.replay()
                output = capture.output.clone()
                self.finished.record()
        progress(1)
        return output

    def _capture(self, image: Tensor, time: float | None, window: Window | None) -> _Capture:
        image, timed = image.clone(), self.engine.at(time)
        work = partial(self.engine, image, timed, window, lambda _: None)
        work()  # cuDNN and cuBLAS set each thread up at its first call, which a recording may not hold
        graph, output = self.recorder.record(work)
        return _Capture(graph, image, output, timed)
