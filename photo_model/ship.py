"""Stores a finished run as the shipped model. Its EMA weights are rounded to fp16, which halves the file."""

import argparse
from pathlib import Path

from udbm_plugin.files import SHIPPED, model_path
from udbm_plugin.networks.checkpoint import read_checkpoint, write_checkpoint


def ship(model: Path, output: Path) -> None:
    checkpoint = read_checkpoint(model)
    write_checkpoint(output, checkpoint.require_spec(), {name: w.half() for name, w in checkpoint.weights.items()})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("-o", "--output", type=Path, default=model_path(SHIPPED))
    args = parser.parse_args()
    ship(args.model, args.output)
