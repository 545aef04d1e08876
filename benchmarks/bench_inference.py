"""`Restorer` against the reference and against its peers."""

import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from harness import Bench, Result, decibels, picture

from udbm_plugin import Restorer
from udbm_plugin.data.images import to_tensor, write_image
from udbm_plugin.inference.exact import ExactConvolutions
from udbm_plugin.networks.pipeline import Pipeline
from udbm_plugin.networks.spec import ModelSpec


def _compare(
    bench: Bench, size: str, shape: tuple[int, int], modes: dict[str, Any], steps: int = 1
) -> Iterator[Result]:
    image = to_tensor(picture(*shape))[None].contiguous().to(bench.device)
    noise, reference = torch.randn_like(image), bench.reference(size)
    restorers = [Restorer.load(bench.model(size), bench.device, **settings) for settings in modes.values()]
    for restorer in restorers:
        restorer(image[..., :48, :48])
    calls = [partial(restorer, image, steps, noise=noise) for restorer in restorers]
    first = bench.race(*calls, rounds=1, warm=False)
    outputs: list[torch.Tensor] = []
    rounds = 20 if bench.device.type == "cuda" else 1 if image.numel() > 2e6 else 9 if image.numel() < 1e5 else 3
    baseline, *times = bench.race(
        lambda: outputs.append(reference(image, noise, steps)), *calls, rounds=rounds, warm=False
    )
    with ExactConvolutions():  # on a GPU, the timed runs used TF32
        expected = reference(image, noise, steps) if image.is_cuda else outputs[0]
    for mode, call, seconds, cold in zip(modes, calls, times, first, strict=True):
        accuracy = decibels(call(), expected)
        work = f"{size}, {shape[0]}×{shape[1]}, {mode}" + f", {steps} steps" * (steps > 1)
        yield Result(
            work,
            baseline,
            seconds,
            f"{accuracy:.0f} dB; first call {cold:.2f} s",
            accuracy >= (90 if mode == "fp32" else 50),
        )


def inference(bench: Bench) -> Iterator[Result]:
    modes: dict[str, Any] = {"default": {}, "fp32": {"precision": "fp32"}}
    if bench.device.type == "cuda":
        modes["CUDA graphs"] = {"cuda_graphs": True}
    for size in "SML":
        yield from _compare(bench, size, (512, 512), modes)


def sizes(bench: Bench) -> Iterator[Result]:
    for size in "SL":
        for shape in ((100, 150), (413, 550), (720, 1280), (1728, 2304)):
            yield from _compare(bench, size, shape, {"default": {}})
        yield from _compare(bench, size, (413, 550), {"default": {}}, steps=4)


def peers(bench: Bench) -> Iterator[Result]:
    from official import NAFNet, Restormer

    depths = {"enc_blk_nums": [1, 1, 1, 28], "middle_blk_num": 1, "dec_blk_nums": [1, 1, 1, 1]}
    image = to_tensor(picture(512, 512))[None].contiguous().to(bench.device)
    rivals: list[tuple[Any, dict[str, Any]]] = [
        (NAFNet, {"width": 32, **depths}),
        (NAFNet, {"width": 64, **depths}),
        (Restormer, {}),
    ]
    for arch, arguments in rivals:
        torch.manual_seed(0)
        theirs = arch(**arguments).requires_grad_(False).eval().to(bench.device)
        for name, parameter in theirs.named_parameters():
            if name.endswith(("beta", "gamma")):
                parameter.normal_(std=0.2)
        pipeline = Pipeline(ModelSpec({"type": arch.__name__, **arguments}))
        pipeline.stored.load_state_dict(theirs.state_dict())
        restorers = {mode: Restorer(pipeline, bench.device, mode) for mode in ("auto", "fp32")}
        with ExactConvolutions():
            expected = theirs(image).clamp(0, 1)
        accuracies = [decibels(restorer(image), expected) for restorer in restorers.values()]
        calls = (partial(model, image) for model in (theirs, *restorers.values()))
        baseline, *times = bench.race(*calls, rounds=1 if bench.device.type == "cpu" else 10, warm=False)
        for mode, seconds, accuracy, least in zip(("default", "fp32"), times, accuracies, (50, 90), strict=True):
            work = f"{arch.__name__} {arguments.get('width', 48)}, 512×512, {mode}"
            yield Result(work, baseline, seconds, f"{accuracy:.0f} dB", accuracy >= least)


_PEAK = """import sys, time; from udbm_plugin.cli import main
start = time.perf_counter(); assert main() == 0
print(time.perf_counter() - start, open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
import torch; print(torch.cuda.max_memory_allocated() if torch.cuda.is_initialized() else 0)"""


def large(bench: Bench) -> Iterator[Result]:
    """The whole `udbm restore` command with L on one JPEG, and its peak memory. Needs Linux."""
    for shape in ((864, 1152), (3000, 4000), (4000, 6000)):
        write_image(bench.folder / "large.jpg", picture(*shape))
        for precision in ("bf16", "fp32"):
            arguments = ["restore", "large.jpg", "-m", str(bench.model("L")), "-o", "large", "--overwrite"]
            command = [sys.executable, "-c", _PEAK, *arguments, "--precision", precision, "--device", str(bench.device)]
            output = subprocess.run(command, cwd=bench.folder, capture_output=True, text=True, check=True).stdout
            seconds, kilobytes, on_gpu = map(float, output.split()[-3:])
            gpu = f", and {on_gpu / 1e9:.2f} GB on the GPU" if on_gpu else ""
            work = f"`udbm restore`, L, {shape[0] * shape[1] / 1e6:.0f} MP, {precision}"
            yield Result(work, None, seconds, f"peak {kilobytes * 1024 / 1e9:.2f} GB{gpu}")
