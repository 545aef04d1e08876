"""Draws the pictures of the README and the model card: the shipped model on scikit-image's photos, degraded by us."""

from pathlib import Path

from skimage import data as photos

from udbm_plugin import Restorer
from udbm_plugin.data.degradations import degrade
from udbm_plugin.data.images import write_image
from udbm_plugin.data.randomness import rng_for
from udbm_plugin.evaluation import pictures
from udbm_plugin.evaluation.metrics import psnr

# Each column's caption, photo and degradation.
PICTURES = {
    "results.jpg": [
        ("rain", "astronaut", "shower"),
        ("snow", "astronaut", "snow"),
        ("haze", "astronaut", "haze"),
        ("darkness", "astronaut", "dim"),
    ],
    "failures.jpg": [
        ("blur", "astronaut", "blur"),
        ("a downpour", "astronaut", "downpour"),
        ("dark, hazy rain", "coffee", "dim_mist_downpour"),
        ("an unknown exposure", "rocket", "dim"),
    ],
}


def main() -> None:
    restorer = Restorer.load(precision="fp32")
    for file, columns in PICTURES.items():
        inputs, results = [], []
        for caption, name, kind in columns:
            whole = getattr(photos, name)()
            photo = pictures.shrink(pictures.centre_crop(whole, min(whole.shape[:2])), 256)
            degraded = degrade(photo, kind, rng_for(0, kind))
            restored = restorer(degraded)
            inputs.append((f"{caption}: {psnr(degraded, photo):.1f} dB", degraded))
            results.append((f"restored: {psnr(restored, photo):.1f} dB", restored))
        write_image(Path(__file__).resolve().parents[1] / "docs" / file, pictures.grid([inputs, results]))


if __name__ == "__main__":
    main()
