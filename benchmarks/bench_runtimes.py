"""`Restorer` on a CPU against other runtimes, against the floor, and beside a busy core."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial

import torch
from harness import Bench, Result, decibels, picture
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode

from udbm_plugin import Restorer
from udbm_plugin.data.images import to_tensor
from udbm_plugin.hardware import Precision, autocast, has_native_bf16
from udbm_plugin.inference.export import OneStep, export
from udbm_plugin.networks.checkpoint import read_checkpoint

Call = Callable[[], Tensor]
CASES = (("S", (512, 512)), ("M", (512, 512)), ("L", (512, 512)), ("S", (100, 150)), ("L", (100, 150)))


def _dtypes(bench: Bench) -> dict[Precision, torch.dtype]:
    return {"fp32": torch.float32, "bf16": torch.bfloat16} if has_native_bf16(bench.device) else {"fp32": torch.float32}


def _compiled(bench: Bench, size: str, dtype: torch.dtype, image: Tensor, noise: Tensor) -> Call:
    """Our own channels-last modules, whole, with frozen weights: the fastest way to use it."""
    torch._dynamo.reset()
    model = torch.compile(OneStep(read_checkpoint(bench.model(size)).pipeline()).eval(), dynamic=False)

    @torch.no_grad()
    def run() -> Tensor:
        with autocast(bench.device, dtype):
            return model(image, noise)

    with torch._inductor.config.patch(freezing=True):
        run()
    return run


def _exported(bench: Bench, size: str, precision: str, image: Tensor, noise: Tensor) -> dict[str, Call]:
    """`udbm export`'s graph, told the image's size. onnxruntime has no bf16 convolutions for a CPU."""
    os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
    import onnxruntime
    import openvino

    path, inputs = bench.folder / f"{size}.onnx", {"image": image.numpy(), "noise": noise.numpy()}
    if not path.exists():
        export(read_checkpoint(bench.model(size)).pipeline(), path)
    graph = openvino.Core().read_model(path)
    graph.reshape({name: list(image.shape) for name in inputs})
    hints = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": precision.replace("fp", "f")}
    request = openvino.compile_model(graph, "CPU", hints).create_infer_request()
    calls: dict[str, Call] = {"OpenVINO": lambda: torch.from_numpy(request.infer(inputs)[0])}
    if precision == "fp32":
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        for name, side in zip(("height", "width"), image.shape[2:], strict=True):
            options.add_free_dimension_override_by_name(name, side)
        session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        calls["onnxruntime"] = lambda: torch.from_numpy(session.run(None, inputs)[0])
    return calls


def runtimes(bench: Bench) -> Iterator[Result]:
    for size, shape in CASES:
        image = to_tensor(picture(*shape))[None].contiguous()
        noise = torch.randn_like(image)
        with FlopCounterMode(display=False) as counter:
            expected = bench.reference(size)(image, noise)
        for precision, dtype in _dtypes(bench).items():
            ours = partial(Restorer.load(bench.model(size), "cpu", precision), image, noise=noise)
            start = time.perf_counter()
            peers = {"torch.compile": _compiled(bench, size, dtype, image, noise)}
            notes = {"torch.compile": f"; {time.perf_counter() - start:.0f} s to compile"}
            peers |= _exported(bench, size, precision, image, noise)
            wide = torch.rand(1, 768, 64, 64).to(dtype, memory_format=torch.channels_last)
            weight = torch.rand(768, 768, 1, 1).to(dtype, memory_format=torch.channels_last)
            product = partial(torch.mkldnn_convolution, wide, weight, None, [0, 0], [1, 1], [1, 1], 1)
            # The pause lets each runtime's threads stop spinning.
            seconds, best, *theirs = bench.race(ours, product, *peers.values(), rounds=7, pause=0.15)
            floor = best * counter.get_total_flops() / (2 * wide.numel() * 768)
            work, accuracy = f"{size}, {shape[0]}×{shape[1]}, {precision}", decibels(ours(), expected)
            least = 90 if precision == "fp32" else 50
            yield Result(f"{work}, the floor", floor, seconds, f"ours {accuracy:.0f} dB", accuracy >= least)
            for (name, peer), baseline in zip(peers.items(), theirs, strict=True):
                accuracy = decibels(peer(), expected)
                note = f"theirs {accuracy:.0f} dB{notes.get(name, '')}"
                yield Result(f"{work}, {name}", baseline, seconds, note, accuracy >= least)


def busy(bench: Bench) -> Iterator[Result]:
    image = to_tensor(picture(512, 512))
    for size in "SL":
        for precision in _dtypes(bench):
            restore = partial(Restorer.load(bench.model(size), "cpu", precision), image)
            quiet, expected = bench.race(restore, rounds=7)[0], restore()
            with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as rival:
                try:
                    seconds, same = bench.race(restore, rounds=7)[0], torch.equal(restore(), expected)
                finally:
                    rival.kill()
            yield Result(f"{size}, 512×512, {precision}", quiet, seconds, f"{seconds / quiet:.2f}× as long", same)
