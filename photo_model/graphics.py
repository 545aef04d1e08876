"""Generated pictures that a model must leave alone: flat colours, documents, screens, cut-outs and stars."""

import string
from pathlib import Path

import cv2
import matplotlib
import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw, ImageFont

SIDE = 384
FONTS = ("DejaVuSans", "DejaVuSans-Bold", "DejaVuSerif", "DejaVuSansMono", "STIXGeneral", "STIXGeneralItalic")
Colour = tuple[int, ...]


def _colour(rng: Generator, low: int = 0, high: int = 255) -> Colour:
    """Half are grey, and many are at the end of their range."""
    level = rng.uniform(low - 0.2 * (high - low) * (low == 0), high + 0.2 * (high - low) * (high == 255))
    tint = rng.normal(0, (high - low) / 4, 3) * (rng.random() < 0.5)
    return tuple(int(value) for value in np.clip(level + tint, 0, 255))


def _write(draw: ImageDraw.ImageDraw, box: tuple[int, int, int, int], ink: Colour, rng: Generator) -> None:
    size, folder = int(9 * 4 ** rng.random() ** 2), Path(matplotlib.get_data_path(), "fonts", "ttf")
    font = ImageFont.truetype(folder / f"{rng.choice(FONTS)}.ttf", size)
    letters = list(4 * string.ascii_lowercase + string.ascii_uppercase + string.digits + ".,/|-" + " " * 30)
    for top in range(box[1], box[3] - size, int(size * rng.uniform(1.2, 2))):
        count = int((box[2] - box[0]) / (0.58 * size) * min(rng.uniform(0.2, 2.5), 1))
        draw.text((box[0], top), "".join(rng.choice(letters, count)), ink, font)


def flat(rng: Generator) -> np.ndarray:
    """One colour, or a gradient between two. Half are dark, which is most like underexposure."""
    brightest = 255 if rng.random() < 0.5 else 70
    first = _colour(rng, 0, brightest)
    ends = np.array([first, first if rng.random() < 0.75 else _colour(rng, 0, brightest)], np.uint8)
    return cv2.resize(ends[None] if rng.random() < 0.5 else ends[:, None], (SIDE // 2, SIDE // 2))


def document(rng: Generator, photo: np.ndarray) -> np.ndarray:
    page, margin = Image.new("RGB", (SIDE, SIDE), _colour(rng, 205)), int(rng.integers(5, 70))
    draw, end = ImageDraw.Draw(page), int(rng.integers(SIDE // 3, SIDE))
    _write(draw, (margin, margin, SIDE - margin, end), _colour(rng, 0, 90), rng)
    step = int(rng.integers(12, 60))
    for place in range(end, SIDE, step):  # a table
        draw.line([(margin, place), (SIDE - margin, place)], (150, 150, 150))
        draw.line([(place - end + margin, end), (place - end + margin, SIDE)], (150, 150, 150))
    if rng.random() < 0.3:  # a scan
        return cv2.GaussianBlur(
            np.array(page.rotate(rng.normal(0, 2), Image.Resampling.BICUBIC, fillcolor="white")), None, 0.6
        )
    return np.array(page)


def screen(rng: Generator, photo: np.ndarray) -> np.ndarray:
    """Panels in a light or a dark theme, with text, a plot or a picture."""
    paper, ink = ((200, 255), (0, 120)) if rng.random() < 0.5 else ((0, 55), (140, 255))
    page = Image.new("RGB", (SIDE, SIDE), _colour(rng, *paper))
    draw = ImageDraw.Draw(page)
    for _ in range(rng.integers(2, 10)):
        left, top, width, height = (int(n) for n in (*rng.integers(-30, SIDE - 40, 2), *rng.integers(24, 280, 2)))
        box, kind = (left, top, left + width, top + height), rng.random()
        fill = _colour(rng) if rng.random() < 0.2 else _colour(rng, *paper)
        draw.rounded_rectangle(box, int(rng.integers(10)), fill, _colour(rng) if rng.random() < 0.5 else None)
        if kind < 0.65:
            _write(draw, (left + 6, top + 4, *box[2:]), _colour(rng, *ink), rng)
        elif kind < 0.85:
            points = zip(np.linspace(left, box[2], 25), top + height * rng.beta(3, 3, 25), strict=True)
            draw.line(list(points), _colour(rng, *ink), int(rng.integers(1, 4)))
        else:
            page.paste(Image.fromarray(photo).resize((width, height)), (left, top))
    return np.array(page)


def cutout(rng: Generator, photo: np.ndarray) -> np.ndarray:
    """A thing on a white or black ground, as in a shop."""
    mask = np.zeros((SIDE, SIDE), np.uint8)
    for _ in range(rng.integers(1, 5)):
        centre, axes = rng.integers(110, SIDE - 110, 2).tolist(), rng.integers(20, 130, 2).tolist()
        cv2.ellipse(mask, centre, axes, rng.uniform(0, 180), 0, 360, 255, -1, cv2.LINE_AA)
    share, ground = mask[..., None] / 255, np.array(_colour(rng, 225) if rng.random() < 0.55 else _colour(rng, 0, 25))
    thing = cv2.resize(photo, (SIDE, SIDE), interpolation=cv2.INTER_AREA)
    return (share * thing + (1 - share) * ground).round().astype(np.uint8)


def stars(rng: Generator, photo: np.ndarray) -> np.ndarray:
    """A night sky, which is like darkness, noise and snow at once."""
    sky = np.array(_colour(rng, 0, 30), np.float32) + rng.normal(0, 4 * rng.random() ** 3, (SIDE, SIDE, 3))
    for size, most in ((0.6, 1500), (1.2, 300), (2.5, 40), (6, 6)):
        points, count = np.zeros((SIDE, SIDE, 3), np.float32), int(most * rng.random() ** 2) + 1
        tints = np.exp(rng.normal(0, 0.2, (count, 1)) * [1, 0, -1])
        points[tuple(rng.integers(SIDE, size=(2, count)))] = rng.exponential(110, (count, 1)) * tints
        sky += cv2.GaussianBlur(points, None, size) * (2 * np.pi * size**2)
    return sky.clip(0, 255).round().astype(np.uint8)


# Cut-outs are most like haze and darkness.
KINDS = (document, screen, cutout, cutout, stars)
