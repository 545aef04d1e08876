"""The demo: from four photos to a trained and scored model, through BasicSR's own scripts."""

import itertools
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import cv2
from skimage import data as photos

from udbm_plugin.config.sets import build_lmdbs, sets_in
from udbm_plugin.data.images import write_image
from udbm_plugin.errors import UdbmError
from udbm_plugin.evaluation import pictures
from udbm_plugin.evaluation.scores import SCORES_FILE, RunScores, read_scores
from udbm_plugin.files import shipped_options
from udbm_plugin.inference.restorer import Restorer

_TILE = 128


def _write_photos(folder: Path) -> None:
    """Training tiles at two scales. Their channels and tones vary, so that three photos do not teach one look."""
    orders = itertools.cycle(itertools.permutations(range(3)))
    gammas = itertools.cycle((1, 0.8, 0.65, 0.5, 0.4))
    for name, scale in itertools.product(("astronaut", "coffee", "rocket"), (1, 0.6)):
        photo = cv2.resize(getattr(photos, name)(), None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        for top, left in itertools.product(*(range(0, side - _TILE + 1, _TILE // 2) for side in photo.shape[:2])):
            tile = photo[top : top + _TILE, left : left + _TILE].take(next(orders), axis=2)
            tile = cv2.convertScaleAbs((tile / 255) ** next(gammas), alpha=255)
            write_image(folder / "train" / f"{name}_{scale}_{top}_{left}.png", tile)
    write_image(folder / "test" / "chelsea.png", photos.chelsea())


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


def run_demo(folder: Path, train_overrides: Sequence[str] = ()) -> tuple[RunScores, Path, Path]:
    """Returns the scores, the model's path and the picture's."""
    folder = folder.absolute()
    train, test = (shipped_options() / name for name in ("udbm_demo.yml", "udbm_demo_test.yml"))
    model = folder / "experiments" / "udbm_demo" / "models" / "net_g_latest.pth"
    data = f"data_root={folder / 'demo_data'}"
    _write_photos(folder / "demo_data")
    for path, state in build_lmdbs([train, test], [data]):
        print(f"{path}: {state}")
    _run_basicsr("train", train, [data, f"path:experiments_root={folder / 'experiments'}", *train_overrides])
    _run_basicsr("test", test, [data, f"path:results_root={folder / 'results'}", f"path:pretrain_network_g={model}"])
    restorer, lines = Restorer.load(model, precision="fp32"), []
    for found in sets_in([test], [data]):
        lq, gt = next(found.pairs(restorer.spec.equalize, 1))
        done = restorer.restore(lq, equalize=False)
        lines.append(pictures.panels(lq, done.uncertainty[0], done.image, gt, title=f"input: {found.name}"))
    write_image(folder / "demo.png", pictures.grid(lines))
    return read_scores(folder / "results" / "udbm_demo_test" / SCORES_FILE), model, folder / "demo.png"
