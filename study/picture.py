"""Draws the README's picture: a model's results on a photo with synthetic degradations."""

import argparse
from pathlib import Path

from skimage import data as photos

from udbm_plugin import Restorer
from udbm_plugin.data.degradations import degrade
from udbm_plugin.data.images import write_image
from udbm_plugin.data.randomness import rng_for
from udbm_plugin.evaluation import pictures
from udbm_plugin.evaluation.metrics import psnr


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("-o", "--output", type=Path, default=Path("docs/results.jpg"))
    args = parser.parse_args()
    restorer, photo = Restorer.load(args.model, precision="fp32"), pictures.shrink(photos.astronaut(), 256)
    inputs, results = [], []
    for kind in ("rain", "snow", "haze", "low"):
        degraded = degrade(photo, kind, rng_for(0, kind))
        restored = restorer(degraded, equalize=kind == "low")
        inputs.append((f"{kind}: {psnr(degraded, photo):.1f} dB", degraded))
        results.append((f"restored: {psnr(restored, photo):.1f} dB", restored))
    write_image(args.output, pictures.grid([inputs, results]))


if __name__ == "__main__":
    main()
