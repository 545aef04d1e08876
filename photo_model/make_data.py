"""Makes the folders that options/udbm_photos.yml reads, from a folder of clean photos.

`train` and `val`, which has every tenth photo, each get:
  photos    the photos, and in `train` two or three more gradings of each
  lit       those that are plainly neither dark nor hazy, and so can be the targets of those two
  night     each photo as a night scene
  graphics  generated pictures, such as documents
  flat      flat colours and gradients
"""

import argparse
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import cv2
import graphics
import numpy as np
from numpy.random import Generator

from udbm_plugin.data.grading import graded
from udbm_plugin.data.images import list_images, read_image, write_image
from udbm_plugin.data.randomness import rng_for
from udbm_plugin.evaluation import pictures


def at_night(photo: np.ndarray, rng: Generator) -> np.ndarray:
    """As dark as an underexposed photo, but with lamps, lit windows and pools of light, and so to be left alone."""
    image = pictures.shrink(photo, 384).astype(np.float32) / 255
    height, width = image.shape[:2]
    lamps, warm = (
        np.zeros((height, width), np.uint8),
        np.array([1, 0.85, 0.6], np.float32) ** np.float32(rng.normal(0.5, 0.9)),
    )
    for _ in range(rng.integers(8, 50)):
        corner, size = rng.integers((width, height)), rng.integers(2, 16, 2)
        if rng.random() < 0.5:
            cv2.circle(lamps, corner.tolist(), int(size[0] // 2), int(rng.integers(170, 256)), -1, cv2.LINE_AA)
        else:
            cv2.rectangle(lamps, corner.tolist(), (corner + size).tolist(), int(rng.integers(150, 256)), -1)
    brightness = cv2.GaussianBlur(image.max(2), None, rng.uniform(1, 12))
    pools = (brightness >= np.percentile(brightness, rng.uniform(94, 99.5))).astype(np.float32)
    light = cv2.GaussianBlur(pools, None, rng.uniform(0.8, 6))[..., None] * rng.uniform(0.8, 1.4)
    dusk = rng.uniform(0.1, 0.45) * np.array([0.85, 0.95, 1.15], np.float32) ** np.float32(rng.normal(0.5, 1.2))
    image = image ** rng.uniform(1, 1.8) * np.maximum(light, dusk)
    if rng.random() < 0.7 or np.percentile(image.max(2), 99) < 0.9:  # without highlights it would be underexposed
        glow = cv2.GaussianBlur(lamps, None, 0.8) / 255 + cv2.GaussianBlur(lamps, None, rng.uniform(3, 12)) / 300
        image = image + glow[..., None] * warm / warm.max()
    return cv2.convertScaleAbs(image.clip(0, 1), alpha=255)


def faded(photo: np.ndarray, rng: Generator) -> np.ndarray:
    """As scanned film: blacks as high as in thin haze, but under a cast, and with colours that haze would have lost."""
    image: np.ndarray = photo.astype(np.float32) / 255
    grey = image.mean(2, keepdims=True)
    tint = np.array([1, 0, -1]) * rng.normal(0.12, 0.15) + rng.normal(0, 0.06, 3)
    image = (grey + (image - grey) * rng.uniform(1, 1.5)).clip(0, 1) ** (np.exp(-tint) * rng.uniform(0.7, 1))
    black = rng.uniform(0.08, 0.17) * np.exp(tint)
    return cv2.convertScaleAbs(black + (rng.uniform(0.85, 1) - black) * image, alpha=255)


def is_lit(photo: np.ndarray) -> bool:
    """Whether it has a middling exposure, shadows and highlights."""
    small = cv2.resize(photo, (128, 128), interpolation=cv2.INTER_AREA) / 255
    shadow, highlight = np.percentile(small.min(2), 3), np.percentile(small.max(2), 99)
    return bool(0.3 <= small.mean() <= 0.62 and shadow < 0.15 and highlight > 0.72)


def prepare_photo(output: Path, index: int, source: Path) -> None:
    photo, rng, held_out = read_image(source), rng_for(0, "photo", index), index % 10 == 5
    split = output / ("val" if held_out else "train")
    for number, version in enumerate([photo, *(graded([photo], rng)[0] for _ in range(0 if held_out else 2))]):
        path = split / "photos" / f"{index}_{number}.png"
        write_image(path, version)
        if is_lit(version):
            (split / "lit").mkdir(exist_ok=True)
            shutil.copyfile(path, split / "lit" / path.name)
    if not held_out and rng.random() < 0.5:
        write_image(split / "photos" / f"{index}_faded.png", faded(photo, rng))
    write_image(split / "night" / f"{index}.png", at_night(photo, rng_for(0, "night", index)))
    for number in range(3):
        write_image(split / "flat" / f"{index}_{number}.png", graphics.flat(rng))
    for number, kind in enumerate(graphics.KINDS):
        if rng.random() < 0.5:
            write_image(split / "graphics" / f"{index}_{kind.__name__}{number}.png", kind(rng, photo))


def prepare(source: Path, output: Path) -> None:
    paths = [source / name for name in sorted(list_images(source))]
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        list(threads.map(partial(prepare_photo, output), range(len(paths)), paths))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photos", type=Path)
    parser.add_argument("-o", "--output", type=Path, default=Path("datasets/photos"))
    args = parser.parse_args()
    if args.output.exists():
        parser.error(f"{args.output} exists. Choose a new folder, or delete that one.")
    prepare(args.photos, args.output)
