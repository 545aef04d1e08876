"""What the commands add to the network's time."""

import contextlib
import io
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from unittest import mock

from harness import CHECKOUT, Bench, Result, picture

from udbm_plugin import Restorer
from udbm_plugin.cli import main
from udbm_plugin.data.images import read_image, to_tensor, write_image


def commands(bench: Bench) -> Iterator[Result]:
    """In this process, so without the imports that `startup` times. Loading the model counts."""
    from basicsr.test import test_pipeline

    folder, model = bench.pairs(), bench.model("S")
    files = sorted((folder / "input").iterdir())
    images = [to_tensor(read_image(file)).to(bench.device) for file in files]
    for file in files:
        write_image(folder / "jpeg" / f"{file.stem}.jpg", read_image(file))

    def network(restorer: Restorer) -> None:
        for image in images:
            restorer(image)

    def restore(inputs: str) -> None:
        arguments = [str(folder / inputs), "-m", str(model), "-o", str(bench.folder / "out"), "--overwrite"]
        assert main(["restore", *arguments, "--device", str(bench.device)]) == 0

    def test() -> None:
        changes = [
            f"data_root={folder}",
            f"path:pretrain_network_g={model}",
            f"num_gpu={int(bench.device.type == 'cuda')}",
        ]
        changes += ["datasets:test_gopro:dataroot_lq=input", "datasets:test_gopro:dataroot_gt=target"]
        with mock.patch(
            "sys.argv", ["test.py", "-opt", str(CHECKOUT / "options/udbm_aio_test.yml"), "--force_yml", *changes]
        ):
            test_pipeline(str(bench.folder))

    fast, exact = (partial(network, Restorer.load(model, bench.device, mode)) for mode in ("auto", "fp32"))
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        alone, png, jpeg, alone_fp32, tested = bench.race(
            fast, partial(restore, "input"), partial(restore, "jpeg"), exact, test, warm=False
        )
    for work, baseline, seconds in (
        ("`udbm restore`, PNG", alone, png),
        ("`udbm restore`, JPEG", alone, jpeg),
        ("`test.py`", alone_fp32, tested),
    ):
        yield Result(f"{work}, S, {len(files)} images of 400×600", baseline, seconds, f"{seconds / baseline - 1:+.0%}")


def startup(bench: Bench) -> Iterator[Result]:
    write_image(bench.folder / "small.png", picture(100, 150))
    udbm = str(Path(sys.executable).with_name("udbm"))
    restore = [udbm, "restore", "small.png", "-o", "small", "--overwrite", "-m"]
    lines = [
        [udbm, "--help"],
        [sys.executable, "-c", "import torch"],
        *([*restore, str(bench.model(size))] for size in "SL"),
    ]
    run = partial(subprocess.run, cwd=bench.folder, check=True, capture_output=True)
    helped, torch_alone, *first = bench.race(*(partial(run, line) for line in lines))
    yield Result("`udbm --help`", None, helped)
    for size, seconds in zip("SL", first, strict=True):
        yield Result(
            f"`udbm restore`, {size}, one 100×150 image", torch_alone, seconds, f"{seconds - torch_alone:+.2f} s"
        )
