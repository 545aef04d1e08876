"""Trains and scores the runs of docs/study.md with BasicSR's scripts, and prints their table.

Finished runs are not repeated, and a stopped one resumes.
"""

import argparse
import re
import subprocess
import sys
import zlib
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from udbm_plugin.config.loading import load_options
from udbm_plugin.evaluation.scores import SCORES_FILE, RunScores, Side, read_scores

STUDY = Path(__file__).resolve().parent
TASKS = "datasets:train:tasks"
IN_THE_MEAN = ("Rain100L", "Rain100H", "LOL", "HSTS", "SOTS", "haze")


@dataclass(frozen=True)
class Run:
    label: str
    file: str
    overrides: tuple[str, ...] = ()
    steps: int = 1000
    """Of both stages, of which the estimator gets a sixth."""

    @property
    def settings(self) -> list[str]:
        estimator = 0 if self.file == "nafnet" else self.steps // 6
        return [f"train:total_iter={self.steps}", f"train:estimator_iter={estimator}", *self.overrides]


SLOWER, FP32 = ("train:optim_g:lr=1e-3",), ("train:precision=fp32",)
RUNS = {
    "final": [
        *(
            run
            for steps in (1000, 2000)
            for run in (
                Run("Published", "published", steps=steps),
                Run("Fast, at the published rate", "fast", SLOWER, steps // 2),
                Run("Fast", "fast", steps=steps),
                Run("NAFNet, fast", "nafnet", steps=steps),
            )
        ),
        Run("Published, fp32", "published", FP32),
        Run("Fast, fp32", "fast", FP32),
    ],
    "tune": [
        Run("Published", "published"),
        *(Run(f"Published, at {rate}", "published", (f"train:optim_g:lr={rate}",)) for rate in ("2e-3", "4e-3")),
        Run("Fast", "fast"),
        Run("Without zero_init", "fast", ("network_g:zero_init=false", "network_u:zero_init=false")),
        Run("Without terminal_share", "fast", ("train:terminal_share=0",)),
        Run("Without state_rate", "fast", ("train:state_rate=1",)),
        Run("Without mosaic", "fast", ("datasets:train:mosaic=1",)),
        Run("Adam for Muon", "fast", ("train:optim_g:type=Adam",)),
        Run("Without warm-up and decay", "fast", ("train:warmup_iter=-1", "train:scheduler={type: ConstantLR}")),
        Run("Equalised after the crop", "fast", (f"{TASKS}:low_light:whole_image=false",)),
        Run("Without clean pairs", "fast", (f"{TASKS}:clean=~",)),
    ],
}


def _basicsr(script: str, file: str, *arguments: str) -> None:
    command = [sys.executable, STUDY.parent / "basicsr" / f"{script}.py", "-opt", STUDY / f"{file}.yml", *arguments]
    subprocess.run(list(map(str, command)), stdout=sys.stderr, check=True)


def scores_of(run: Run, seed: int, data: Path, output: Path) -> RunScores:
    """`data` is the `tune` or `final` folder."""
    options = load_options(STUDY / f"{run.file}.yml", run.settings).model_dump_json(exclude_defaults=True)
    # The checksum keeps a run with other settings from passing as this one.
    name = re.sub(r"\W+", "_", f"{data.name} {run.label} {run.steps} {seed} {zlib.crc32(options.encode()):x}".lower())
    scores = output / "results" / name / SCORES_FILE
    if not scores.exists():
        common = ["--force_yml", f"name={name}", f"data_root={data}"]
        settings = [f"manual_seed={seed}", f"path:experiments_root={output}", *run.settings]
        _basicsr("train", run.file, "--auto_resume", *common, *settings)
        weights = f"path:pretrain_network_g={output / name / 'models' / 'net_g_latest.pth'}"
        sets = "validate" if data.name == "tune" else "test"
        _basicsr("test", sets, *common, weights, f"path:results_root={output / 'results'}")
    return read_scores(scores)


def _cells(seeds: list[RunScores], side: Side) -> list[str]:
    """Each set's PSNR over the seeds, then the mean of the rain, low-light and haze sets, and that of each seed."""
    values = [{s.name: fmean(getattr(image, side)["psnr"] for image in s.images) for s in run.sets} for run in seeds]
    means = [fmean(value for name, value in run.items() if name in IN_THE_MEAN) for run in values]
    by_set = (f"{fmean(run[name] for run in values):.2f}" for name in values[0])
    return [*by_set, f"{fmean(means):.2f}", ", ".join(f"{mean:.2f}" for mean in means) if len(seeds) > 1 else ""]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("split", choices=RUNS)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--data", type=Path, default=Path("datasets/study"), help="what prepare.py wrote")
    parser.add_argument("-o", "--output", type=Path, default=Path("experiments/study"))
    args = parser.parse_args()
    data, output, runs = args.data.absolute() / args.split, args.output.absolute(), RUNS[args.split]
    results = [[scores_of(run, seed, data, output) for seed in args.seeds] for run in runs]
    header = ["Steps", *(scores.name for scores in results[0][0].sets), "Mean", "By seed"]
    lines = [["dB", *header], ["---", *["--:"] * len(header)], ["Input", "", *_cells(results[0][:1], "input")]]
    lines += [[run.label, f"{run.steps:,}", *_cells(found, "output")] for run, found in zip(runs, results, strict=True)]
    print("\n".join(f"| {' | '.join(line)} |" for line in lines))


if __name__ == "__main__":
    main()
