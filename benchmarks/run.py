"""Times the product beside its baselines and checks its results. Prints the table of docs/speed.md."""

import argparse
import signal
import tempfile
from pathlib import Path

import torch
from bench_commands import commands, startup
from bench_data import metrics, samples
from bench_inference import inference, large, peers, sizes
from bench_runtimes import busy, runtimes
from bench_training import activations, traffic, training
from harness import Bench, Result

from udbm_plugin.hardware import choose_device, has_native_bf16

GROUPS = {
    inference: "the reference",
    sizes: "the reference",
    runtimes: "the named runtime, or the multiply-adds at the pace of a large matrix product",
    busy: "the same on a quiet machine",
    peers: "spandrel's class in fp32",
    training: "the reference's loop",
    commands: "`Restorer` alone on the same images",
    startup: "`import torch`",
    metrics: "BasicSR's functions",
    samples: "`PairedImageDataset`, or for synthetic samples, decoding a real pair",
    large: "none",
    activations: "none",
    traffic: "eager",
}


def _time(seconds: float | None) -> str:
    return "" if seconds is None else f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms"


class _TimeIsUp(BaseException):
    pass


def _time_is_up(*_: object) -> None:
    raise _TimeIsUp


def _row(result: Result) -> str:
    ratio = f"{result.baseline / result.ours:.2f}×" if result.baseline and result.ours else ""
    note = result.note + " **WRONG**" * (not result.accurate)
    return f"| {result.work} | {_time(result.baseline)} | {_time(result.ours)} | {ratio} | {note} |"


def main() -> int:
    names = [group.__name__ for group in GROUPS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--seconds", type=int, default=0, help="stop after this long, and name what is left")
    args = parser.parse_args()
    device, accurate = choose_device(args.device), True
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else f"{torch.get_num_threads()} CPU threads"
    print(f"{name}, native bf16: {has_native_bf16(device)}, torch {torch.__version__}\n")
    print("| Work | Baseline | Ours | Ratio | Note |\n|---|--:|--:|--:|---|")
    for_cpus = (runtimes, busy) if device.type != "cpu" else ()
    left = [group for name in args.only for group in GROUPS if group.__name__ == name and group not in for_cpus]
    torch.backends.cudnn.benchmark = True  # for the reference, as train.py has it for us
    if args.seconds:
        signal.signal(signal.SIGALRM, _time_is_up)
        signal.alarm(args.seconds)
    with tempfile.TemporaryDirectory() as folder:
        try:
            while left:
                print(f"| **{left[0].__name__}** | | | | Baseline: {GROUPS[left[0]]} |")
                for result in left[0](Bench(device, Path(folder))):
                    print(_row(result), flush=True)
                    accurate &= result.accurate
                del left[0]
        except _TimeIsUp:
            print(f"\nOut of time. For the rest, run this with --only {' '.join(group.__name__ for group in left)}")
            return 2
    return 0 if accurate else 1


if __name__ == "__main__":
    raise SystemExit(main())
