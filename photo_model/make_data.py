"""Makes the folders that options/udbm_photos.yml reads, from a folder of clean photos.

`train` and `val`, which has every tenth photo, each get:
  photos    the photos, and in `train` two more gradings of each
  lit       those that are plainly neither dark nor hazy, and so can be the targets of those two
  graphics  generated pictures that are no photos
"""

import argparse
import shutil
from pathlib import Path

import cv2
import graphics
import numpy as np

from udbm_plugin.data.grading import graded
from udbm_plugin.data.images import list_images, read_image, write_image
from udbm_plugin.data.randomness import rng_for


def is_lit(photo: np.ndarray) -> bool:
    """Whether it has a middling exposure, shadows and highlights."""
    small = cv2.resize(photo, (128, 128), interpolation=cv2.INTER_AREA) / 255
    shadow, highlight = np.percentile(small.min(2), 3), np.percentile(small.max(2), 99)
    return bool(0.3 <= small.mean() <= 0.62 and shadow < 0.15 and highlight > 0.72)


def prepare(source: Path, output: Path) -> None:
    for index, name in enumerate(sorted(list_images(source))):
        photo, rng, held_out = read_image(source / name), rng_for(0, "photo", index), index % 10 == 5
        split = output / ("val" if held_out else "train")
        for number, version in enumerate([photo, *(graded([photo], rng)[0] for _ in range(0 if held_out else 2))]):
            path = split / "photos" / f"{index}_{number}.png"
            write_image(path, version)
            if is_lit(version):
                (split / "lit").mkdir(exist_ok=True)
                shutil.copyfile(path, split / "lit" / path.name)
        for number, kind in enumerate(graphics.KINDS):
            if rng.random() < 0.5:
                write_image(split / "graphics" / f"{index}_{kind.__name__}{number}.png", kind(rng, photo))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photos", type=Path)
    parser.add_argument("-o", "--output", type=Path, default=Path("datasets/photos"))
    args = parser.parse_args()
    if args.output.exists():
        parser.error(f"{args.output} exists. Choose a new folder, or delete that one.")
    prepare(args.photos, args.output)
