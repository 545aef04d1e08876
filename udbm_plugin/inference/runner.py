"""How each network of a frozen model is run: by the engine if that fits it, else whole or in tiles."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch
from torch import Tensor, nn

from udbm_plugin.archs.layers import LOCAL_MEAN_BYTES, Window
from udbm_plugin.archs.nafnet import tlc_window
from udbm_plugin.archs.unet import UNet
from udbm_plugin.errors import UdbmError
from udbm_plugin.hardware import autocast
from udbm_plugin.inference.engine.cores import CORES
from udbm_plugin.inference.engine.fit import engine_for
from udbm_plugin.inference.engine.graphs import GraphedEngine
from udbm_plugin.inference.engine.unet import Engine
from udbm_plugin.inference.exact import ExactConvolutions
from udbm_plugin.inference.tiles import run_tiled
from udbm_plugin.memory import free_memory
from udbm_plugin.networks.building import Run, call
from udbm_plugin.networks.fusion import Fusion
from udbm_plugin.networks.pipeline import Pipeline

TILE = 512
WHOLE_PIXELS = 1 << 20  # other archs run whole up to here, which covers 720p
_IMAGE_BYTES = 120  # per pixel: the fp32 images and maps around the networks
_SAMPLER_BYTES = 130  # per pixel: the further maps that several steps keep
_PLAIN_BYTES = 48  # per pixel and channel: a U-Net's own forward holds up to twelve fp32 maps
_WORKING_BYTES = 300 << 20


class Runner:
    def __init__(self, pipeline: Pipeline, device: torch.device, dtype: torch.dtype, cuda_graphs: bool) -> None:
        self.pipeline, self.device, self.dtype = pipeline, device, dtype
        self.engines = {network: engine for network in pipeline.children() if (engine := engine_for(network, dtype))}
        self.fusion = Fusion()
        use_graphs = cuda_graphs and device.type == "cuda"
        self.graphs = {net: GraphedEngine(engine, device) for net, engine in self.engines.items() if use_graphs}

    def _engine(self, network: nn.Module) -> Engine | None:
        engine = self.engines.get(network)
        return engine if engine is not None and engine.snapshot.is_current() else None

    def sharing_cores(self, steps: int) -> AbstractContextManager[None]:
        """Give way to other programs between the networks too, where that cannot change a bit of the result.

        Several steps and the learnt uncertainties take a sigmoid, which rounds differently where a thread's share ends.
        """
        plain = type(self.pipeline) is Pipeline and self.pipeline.spec.uncertainty == "residual"
        exact = plain and steps == 1 and not self.fusion.on and len(self.engines) == len(self.pipeline._modules)
        return CORES.sharing(self.device) if exact else nullcontext()

    def memory_needed(self, pixels: int, steps: int = 1, tlc: bool = False) -> int:
        """An upper estimate, in bytes, of what restoring an image takes beyond the weights."""
        network = max(
            (
                engine.memory_needed(pixels, tlc)
                if (engine := self._engine(unet))
                else pixels * (unet.width * _PLAIN_BYTES + tlc * LOCAL_MEAN_BYTES)
                for unet in self.pipeline.children()
                if isinstance(unet, UNet)
            ),
            default=0,
        )
        return _WORKING_BYTES + network + pixels * (_IMAGE_BYTES + _SAMPLER_BYTES * (steps > 1))

    def require_room(self, height: int, width: int, steps: int, tlc: bool, free: int | None = None) -> None:
        """Refuse an image that needs more than `free` bytes, which by default is what the device has now."""
        pixels = (height + 15) * (width + 15)  # with the padding
        if pixels <= WHOLE_PIXELS:
            return
        needed, free = self.memory_needed(pixels, steps, tlc), free or free_memory(self.device)
        if needed > free:
            raise UdbmError(
                f"A {width}×{height} image needs about {needed / 1e9:.1f} GB on {self.device}, and "
                f"{free / 1e9:.1f} GB is free. Use bf16, one step, a smaller model or a machine with more memory."
            )

    @contextmanager
    def session(
        self, tlc: bool = False, tile: bool = True, progress: Callable[[float], None] = lambda _: None
    ) -> Iterator[Run]:
        """Yield a `Run` for single images. `progress` gets the number of passes done so far, with fractions."""
        if tlc:
            require_tlc(self.pipeline)
        window = tlc_window(self.pipeline.spec.crop, self.pipeline.spec.crop) if tlc else None
        passes = -1

        def report(share: float) -> None:
            progress(passes + share)

        def run(network: nn.Module, x: Tensor, time: Tensor | None) -> Tensor:
            nonlocal passes
            passes += 1
            large = x.shape[2] * x.shape[3] > WHOLE_PIXELS
            if len(x) == 1 and not self.fusion.on and (engine := self._engine(network)):
                moment = None if time is None else time.item()
                with torch.autocast(self.device.type, enabled=False), CORES.sharing(self.device):  # a caller's too
                    if self.graphs and not large:
                        return self.graphs[network](x, moment, window, report)
                    return engine(x, engine.at(moment), window, report)
            rounds_anyway = self.fusion.on and self.dtype == torch.bfloat16
            exactly = ExactConvolutions() if x.is_cuda and not rounds_anyway else nullcontext()
            with autocast(self.device, self.dtype), _pooling(network, window), exactly:
                if tile and large and not isinstance(network, UNet):  # tiles would change a U-Net's means
                    return run_tiled(lambda part: call(network, part, time), x, TILE, report)
                output = call(network, x, time, self.fusion.stand_in(network))
            report(1)
            return output

        with torch.no_grad():
            try:
                yield run
            except torch.OutOfMemoryError as error:
                raise UdbmError(f"{self.device} ran out of memory. Use bf16, a smaller model or the CPU.") from error


def require_tlc(pipeline: Pipeline) -> None:
    if not any(isinstance(network, UNet) for network in pipeline.children()):
        raise UdbmError("TLC applies to UDBM and NAFNet only. Leave it off for this model.")


@contextmanager
def _pooling(network: nn.Module, window: Window | None) -> Iterator[None]:
    """TLC for a U-Net that runs its own forward."""
    if window is None or not isinstance(network, UNet) or network.window is not None:
        yield
        return
    network.pool_locally(window)
    try:
        yield
    finally:
        network.pool_locally(None)
