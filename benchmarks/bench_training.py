"""An iteration through train.py, against the reference's loop."""

import copy
import re
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from statistics import median
from typing import Any

import torch
from counting import counting, sizing_graphs
from harness import CHECKOUT, Bench, Result, picture
from reference import Reference
from torch import Tensor, nn

from udbm_plugin.archs import Restormer, UDBMArch
from udbm_plugin.archs.layers import Recomputable
from udbm_plugin.config import load_opt
from udbm_plugin.data.images import to_tensor
from udbm_plugin.hardware import Precision, autocast, choose_dtype
from udbm_plugin.memory import free_memory
from udbm_plugin.networks.building import call
from udbm_plugin.networks.spec import Stage
from udbm_plugin.training.compiling import FEWEST_STEPS

STAGES: tuple[Stage, Stage] = ("estimator", "bridge")
GRAPHS = "compiled, CUDA graphs"


def _reference_seconds(bench: Bench, reference: Reference, stage: Stage, batch: int) -> float:
    """Without data loading, which can only flatter it."""
    network = reference.denoiser if stage == "bridge" else reference.estimator
    average, optimizer = copy.deepcopy(network), torch.optim.Adam(network.parameters(), 8e-5, (0.9, 0.99))
    lq, hq = torch.rand(2, batch, 3, 256, 256, device=bench.device) * 2 - 1
    steps = iter(range(10**9))
    part = max(1, min(10, int(free_memory(bench.device) / 2.5e9)))  # as our options do, if L's 2 GB a sample fit

    def step() -> None:
        for a, b in zip(lq.split(part), hq.split(part), strict=True):
            t = torch.rand(len(a), device=bench.device)
            loss = (
                reference.bridge_loss(a, b, t, torch.randn_like(a))
                if stage == "bridge"
                else reference.estimator_loss(a, b)
            )
            (loss * len(a) / batch).backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1)
        optimizer.step()
        optimizer.zero_grad()
        if next(steps) % 10 == 0:
            for kept, parameter in zip(average.parameters(), network.parameters(), strict=True):
                kept.data.lerp_(parameter.data, 0.005)

    return bench.race(step, rounds=2 if bench.device.type == "cpu" else 11)[0]


def _our_log(bench: Bench, size: str, batch: int, overrides: list[str]) -> str:
    every = 2 if bench.device.type == "cpu" else FEWEST_STEPS // 4
    tasks = "{pairs: {dataroot_lq: input, dataroot_gt: target}}"
    changes = [f"data_root={bench.pairs()}", f"path:experiments_root={bench.folder / 'experiments'}", *overrides]
    changes += [f"datasets:val_{task}=~" for task in ("rain", "low_light", "snow", "haze", "blur")]
    changes += [f"datasets:train:tasks={tasks}", f"train:global_batch={batch}", f"logger:print_freq={every}"]
    changes += [f"train:estimator_iter={4 * every}", f"train:total_iter={8 * every}", "logger:keep_checkpoints=1"]
    changes += [f"num_gpu={int(bench.device.type == 'cuda')}", f"path:pretrain_network_g={bench.model(size)}"]
    command = [sys.executable, "basicsr/train.py", "-opt", f"options/udbm_aio_{size}.yml", "--force_yml", *changes]
    return subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True, check=True).stderr


def _model(bench: Bench, size: str, changes: list[str]) -> Any:
    from basicsr.models import build_model

    changes = [f"path:pretrain_network_g={bench.model(size)}", "train:estimator_iter=1", *changes]
    changes += [f"num_gpu={int(bench.device.type == 'cuda')}"]
    return build_model(load_opt(CHECKOUT / f"options/udbm_aio_{size}.yml", changes))


def _gradient_error(bench: Bench, size: str, stage: Stage, precision: Precision) -> float:
    """The relative distance between our eager gradient and the reference's, over the blocks' convolutions."""
    reference, model = bench.reference(size), _model(bench, size, [f"train:precision={precision}"])
    image, pipeline = to_tensor(picture(96, 96))[None], model.pipeline
    model.update_learning_rate(1 + STAGES.index(stage))
    model.feed_data({"lq": 0.7 * image + 0.25, "gt": image})
    lq, hq = 2 * model.lq - 1, 2 * model.gt - 1
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        model.compute_losses()["l_pix"].mean().backward()
        if stage == "bridge":
            reference.bridge_loss(lq, hq, model.draw_times(), model.draw_noise()).backward()
        else:
            reference.estimator_loss(lq, hq).backward()
    names = [name for name, p in pipeline.named_parameters() if p.grad is not None and ".conv" in name]
    ours, theirs = (
        torch.cat([torch.as_tensor(model.get_parameter(name).grad).flatten() for name in names])
        for model in (pipeline, reference)
    )
    return float((ours - theirs).norm() / theirs.norm())


def traffic(bench: Bench) -> Iterator[Result]:
    """One whole bridge step of L on ten samples in bf16, with the estimator, the optimiser and the EMA."""
    model = _model(bench, "L", ["train:precision=bf16", "train:global_batch=10", "train:compile=true"])
    images = to_tensor(picture(256, 256)).expand(10, -1, -1, -1)

    def step() -> None:
        model.update_learning_rate(max(model.iteration + 1, 2))
        model.feed_data({"lq": 0.7 * images + 0.25, "gt": images})
        model.optimize_parameters(model.iteration)

    with sizing_graphs():
        step()
    trial = model.compiling.trial
    for mode in ("eager", "compiled"):
        with model.compiling.fusion.switched(mode == "compiled"), counting() as count:
            step()
        note = f"{count.operations:,} operations, {count.moved / 1e9:.1f} GB"
        yield Result(f"L, bridge step, batch 10, {mode}", None, None, note, trial.failure is None)
    yield Result("Its loss and gradients, compiled", trial.off, trial.on, f"within {trial.gap:.0e} of eager")


def _saved_bytes(loss: Callable[[int], Tensor]) -> int:
    """What autograd keeps for each further sample of a batch."""

    def total(batch: int) -> int:
        sizes = {}

        def keep(tensor: Tensor) -> Tensor:
            sizes[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
            loss(batch)
        return sum(sizes.values())

    return total(2) - total(1)


def activations(bench: Bench) -> Iterator[Result]:
    """The memory that a 256² training sample holds until the backward pass."""
    denoiser, restormer = UDBMArch(), Restormer()
    cases: list[tuple[str, nn.Module, Precision, bool]] = [
        ("L, the reference", bench.reference("L").denoiser, "fp32", False),
        ("L, fp32", denoiser, "fp32", False),
        ("L, bf16", denoiser, "bf16", False),
        ("L, bf16, checkpointing", denoiser, "bf16", True),
        ("Restormer, fp32, checkpointing", restormer, "fp32", True),
    ]
    for work, network, precision, recompute in cases:
        for module in network.to(bench.device).modules():
            if isinstance(module, Recomputable):
                module.recompute = recompute
        size = _saved_bytes(partial(_forward, bench, network, precision))
        yield Result(work, None, None, f"{size / 1e9:.2f} GB a sample")


def _forward(bench: Bench, network: nn.Module, precision: Precision, batch: int) -> Tensor:
    x = torch.rand(batch, 3 if isinstance(network, Restormer) else 6, 256, 256, device=bench.device)
    with autocast(bench.device, choose_dtype(precision, bench.device, True)):
        return call(network, x, x.new_zeros(batch))


def training(bench: Bench) -> Iterator[Result]:
    """A compiled row's log holds the run's own check of its compiled gradients against its eager ones."""
    cuda = bench.device.type == "cuda"
    batch = 40 if cuda else 4
    modes: dict[str, tuple[Precision, bool]] = {"eager": ("auto", False), "compiled": ("auto", True)}
    modes |= {GRAPHS: ("auto", True)} if cuda else {"fp32": ("fp32", False)}
    for size in "L" if cuda else "SL":
        baselines, peaks = {}, {}
        for stage in STAGES:
            if cuda:
                torch.cuda.reset_peak_memory_stats()
            baselines[stage] = _reference_seconds(bench, bench.reference(size), stage, batch)
            peaks[stage] = f", the reference's {torch.cuda.max_memory_allocated() / 1e9:.1f}" if cuda else ""
        for mode, (precision, compiled) in modes.items():
            if cuda:
                torch.cuda.empty_cache()
            settings = {"precision": precision, "compile": compiled, "cuda_graphs": mode == GRAPHS}
            log = _our_log(bench, size, batch, [f"train:{key}={value}" for key, value in settings.items()])
            for stage, lines in zip(STAGES, log.split("Stage: ")[1:], strict=True):
                rates = list(map(float, re.findall(r"([\d.]+) images/s", lines)))
                if not compiled:
                    error = _gradient_error(bench, size, stage, precision)
                    note, right = f"gradient within {error:.0e}", error < (0.05 if precision == "auto" else 1e-3)
                elif found := re.search(r"Running compiled.*differs by (\S+), and took (\d+) s", lines):
                    note, right = f"worst gradient within {found[1]} of eager; {found[2]} s to compile", True
                else:
                    note, right = re.findall("Running eagerly.*", lines)[0], False
                if mode == GRAPHS and "Running with CUDA graphs" not in lines:
                    note += "; " + re.findall("Running without CUDA graphs.*", lines)[0]
                note += f"; {re.findall(r'peak [0-9.]+ GB', lines)[-1]}{peaks[stage]}"
                work = f"{size}, {stage} step, batch {batch}, {mode}"
                yield Result(work, baselines[stage], batch / median(rates[1:]), note, right)
