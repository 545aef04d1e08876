"""Times the product beside its baselines and checks its results. Prints the table of docs/speed.md."""

import argparse
import tempfile
from pathlib import Path

import torch
from bench_commands import commands, startup
from bench_data import metrics, samples
from bench_inference import inference, large, peers, sizes
from bench_training import activations, training
from harness import Bench

from udbm_plugin.hardware import choose_device, has_native_bf16

GROUPS = {
    large: "none",  # first, while this process holds little memory
    inference: "the reference",
    sizes: "the reference",
    peers: "spandrel's class in fp32",
    training: "the reference's loop",
    commands: "`Restorer` alone on the same images",
    startup: "`import torch`",
    metrics: "BasicSR's functions",
    samples: "`PairedImageDataset`, or for synthetic samples, decoding a real pair",
    activations: "none",
}


def _time(seconds: float | None) -> str:
    return "" if seconds is None else f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms"


def main() -> int:
    names = [group.__name__ for group in GROUPS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    parser.add_argument("--device", default="auto")
    args = parser.parse_args()
    device, accurate = choose_device(args.device), True
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else f"{torch.get_num_threads()} CPU threads"
    print(f"{name}, native bf16: {has_native_bf16(device)}, torch {torch.__version__}\n")
    print("| Work | Baseline | Ours | Ratio | Note |\n|---|--:|--:|--:|---|")
    with tempfile.TemporaryDirectory() as folder:
        for group in (group for group in GROUPS if group.__name__ in args.only):
            print(f"| **{group.__name__}** | | | | Baseline: {GROUPS[group]} |")
            for result in group(Bench(device, Path(folder))):
                ratio = f"{result.baseline / result.ours:.2f}×" if result.baseline and result.ours else ""
                note = result.note + " **WRONG**" * (not result.accurate)
                print(
                    f"| {result.work} | {_time(result.baseline)} | {_time(result.ours)} | {ratio} | {note} |",
                    flush=True,
                )
                accurate &= result.accurate
    return 0 if accurate else 1


if __name__ == "__main__":
    raise SystemExit(main())
