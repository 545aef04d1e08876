"""Metrics and training samples, on one thread as in a loader's worker."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import cv2
import numpy as np
import torch
from harness import Bench, Result, picture

from udbm_plugin.data.dataset import AiODataset
from udbm_plugin.data.degradations import KINDS, degrade
from udbm_plugin.data.images import list_images
from udbm_plugin.data.lmdb_builder import build_lmdb
from udbm_plugin.evaluation.scorer import udbm_psnr, udbm_ssim


def metrics(bench: Bench) -> Iterator[Result]:
    from basicsr.metrics import calculate_psnr, calculate_ssim

    for shape in ((321, 481), (720, 1280)):
        clean = picture(*shape)
        pair = degrade(clean, "rain", np.random.default_rng(0)), clean
        padded = [np.pad(image, ((5, 5), (5, 5), (0, 0)), "edge") for image in pair]
        for color in ("y", "rgb"):
            luma = color == "y"
            rivals = {
                "PSNR": (partial(calculate_psnr, *pair, 0, test_y_channel=luma), partial(udbm_psnr, *pair, color)),
                "SSIM": (
                    partial(calculate_ssim, *(padded if luma else pair), 0, test_y_channel=luma),
                    partial(udbm_ssim, *pair, color),
                ),
            }
            for name, (theirs, ours) in rivals.items():
                baseline, seconds = bench.race(theirs, ours, rounds=9)
                gap = abs(theirs() - ours())
                yield Result(
                    f"{name}, {color}, {shape[0]}×{shape[1]}", baseline, seconds, f"within {gap:.0e}", gap < 1e-5
                )


def samples(bench: Bench) -> Iterator[Result]:
    from basicsr.data.paired_image_dataset import PairedImageDataset

    folder, count = bench.pairs(), 40
    common = {"name": "train", "phase": "train", "gt_size": 256, "use_hflip": True, "use_rot": False, "scale": 1}

    def ours(backend: str = "disk", **task: str) -> AiODataset:
        settings = {"type": "AiODataset", "batch_size_per_gpu": 1, "data_root": str(folder), "io_backend": backend}
        return AiODataset({**common, **settings, "tasks": {"task": {"dataroot_gt": "target", **task}}})

    def each(read: Callable[[int], Any]) -> Callable[[], None]:
        return lambda: [read(index) is None for index in range(count)].clear()

    def decode(index: int) -> object:
        return [cv2.imread(str(folder / side / f"{index}.png")) for side in ("input", "target")]

    for side in ("input", "target"):
        for copy in (side, f"stock_{side}"):  # LMDB opens a file only once in a process
            build_lmdb(folder / side, list_images(folder / side), folder / f"{copy}.lmdb")
    threads = cv2.getNumThreads(), torch.get_num_threads()
    cv2.setNumThreads(0)
    torch.set_num_threads(1)
    for backend, name in (("disk", "{}"), ("lmdb", "stock_{}.lmdb")):
        roots = {"dataroot_lq": str(folder / name.format("input")), "dataroot_gt": str(folder / name.format("target"))}
        stock = PairedImageDataset({**common, **roots, "io_backend": {"type": backend}})
        baseline, seconds, alone = bench.race(
            *map(each, (stock.__getitem__, ours(backend, dataroot_lq="input").read, decode))
        )
        yield Result(
            f"A real pair, {backend}", baseline / count, seconds / count, f"{seconds / alone - 1:+.0%} over decoding"
        )
    for kind in (*KINDS[:-1], "low_haze_rain"):
        baseline, seconds = bench.race(each(decode), each(ours(degrade=kind).read))
        yield Result(f"A synthetic sample, {kind}", baseline / count, seconds / count)
    cv2.setNumThreads(threads[0])
    torch.set_num_threads(threads[1])
