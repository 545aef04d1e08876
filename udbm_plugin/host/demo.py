"""The demo: the shipped model on a sample photo, and a fine-tuning for something new, through BasicSR's scripts."""

import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from skimage import data as photos

from udbm_plugin.config.sets import build_lmdbs, sets_in
from udbm_plugin.data.images import read_image, write_image
from udbm_plugin.data.randomness import rng_for
from udbm_plugin.data.sources import Source
from udbm_plugin.errors import UdbmError
from udbm_plugin.evaluation import pictures
from udbm_plugin.evaluation.scores import SCORES_FILE, SetScores, read_scores
from udbm_plugin.files import SHIPPED, shipped_options

_NEW = "scan lines"


class Row(NamedTuple):
    """Luma PSNR in dB."""

    name: str
    input: float
    shipped: float
    tuned: float | None


def _with_scan_lines(photo: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Every few rows are darker, as in a photo of a screen."""
    period, depth = rng.uniform(3.5, 5.5), rng.uniform(0.35, 0.5)
    wave = 0.5 + 0.5 * np.sin(2 * np.pi * (np.arange(len(photo)) / period + rng.random()))
    return (photo * (1 - depth * wave**2)[:, None, None]).round().astype(np.uint8)


def _write_pairs(folder: Path) -> None:
    """The training photos' channels are permuted, so that three of them do not teach one palette."""
    images = {"test/{}/coffee.png": photos.coffee()[50:350, 80:500]}
    for name in ("astronaut", "chelsea", "rocket"):
        for number, order in enumerate(([0, 1, 2], [1, 2, 0], [2, 1, 0], [0, 2, 1])):
            images[f"train/{{}}/{name}{number}.png"] = getattr(photos, name)().take(order, axis=2)
    for name, image in images.items():
        write_image(folder / name.format("target"), image)
        write_image(folder / name.format("input"), _with_scan_lines(image, rng_for(0, name)))


def _run_basicsr(script: str, options: Path, overrides: Sequence[str]) -> None:
    """Run the checkout's launcher if there is one, else the installed script. Show its progress and its errors."""
    launcher = shipped_options().parent / "basicsr" / f"{script}.py"
    start = [str(launcher)] if launcher.exists() else ["-W", "ignore::RuntimeWarning", "-m", f"basicsr.{script}"]
    print(f"Running basicsr/{script}.py -opt {options.name}", flush=True)
    command = [sys.executable, *start, "-opt", str(options), "--force_yml", *overrides]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, errors="replace") as process:
        lines = []
        for line in process.stderr or ():
            lines.append(line)
            if "] iter " in line:
                print(line.partition("INFO: ")[2], end="", flush=True)
    if process.returncode:
        raise UdbmError(f"basicsr/{script}.py failed:\n{''.join(lines[-20:])}")


def _score(folder: Path, name: str, model: object, overrides: Sequence[str]) -> dict[str, SetScores]:
    given = [f"name={name}", f"path:results_root={folder / 'results'}", f"path:pretrain_network_g={model}"]
    _run_basicsr("test", shipped_options() / "udbm_demo_test.yml", [*given, *overrides])
    return {scores.name: scores for scores in read_scores(folder / "results" / name / SCORES_FILE).sets}


def run_demo(folder: Path, train_overrides: Sequence[str] = ()) -> tuple[list[Row], Path, Path]:
    """Returns the scores, the fine-tuned model's path and the picture's."""
    folder = folder.absolute()
    train, test = (shipped_options() / name for name in ("udbm_demo.yml", "udbm_demo_test.yml"))
    model, data = folder / "experiments/udbm_demo/models/net_g_latest.pth", f"data_root={folder / 'demo_data'}"
    _write_pairs(folder / "demo_data")
    for path, state in build_lmdbs([train, test], [data]):
        print(f"{path}: {state}")
    runs = {"shipped": _score(folder, "shipped", SHIPPED, [data])}
    print(f"The shipped model's results are in {folder / 'results/shipped/visualization'}. Next it learns {_NEW}.")
    _run_basicsr("train", train, [data, f"path:experiments_root={folder / 'experiments'}", *train_overrides])
    old = [f"datasets:test_{kind}=~" for kind in ("rain", "snow", "haze", "noise")]
    runs["fine-tuned"] = _score(folder, "fine-tuned", model, [data, *old])
    rows, columns = [], []
    for found in sets_in([test], [data]):
        scores = {run: sets[found.name].images[0] for run, sets in runs.items() if found.name in sets}
        psnr, before = {run: image.output["psnr"] for run, image in scores.items()}, scores["shipped"].input["psnr"]
        rows.append(Row(found.name, before, psnr["shipped"], psnr.get("fine-tuned")))
        run = list(scores)[-1]
        result = read_image(folder / "results" / run / "visualization" / found.name / f"coffee_{run}.png")
        lq = Source(found.spec).whole(0).lq
        columns.append([(f"{found.name}: {before:.1f} dB", lq), (f"{run} model: {psnr[run]:.1f} dB", result)])
    write_image(folder / "demo.png", pictures.grid(list(zip(*columns, strict=True))))
    return rows, model, folder / "demo.png"
