"""Copies the study's images from the benchmark layout into two folders, each with `train` and `test`.

`tune` holds training data only, and is for choosing settings. `final` has all of it, and the real test sets.
"""

import argparse
import shutil
from collections.abc import Iterator
from pathlib import Path

SIDES = ("input", "target")
TEST_SETS = {
    "Rain100L": ("syn_rain/test/Rain100L/input", "syn_rain/test/Rain100L/target"),
    "Rain100H": ("syn_rain/test/Rain100H/input", "syn_rain/test/Rain100H/target"),
    "LOL": ("LOL/test/low", "LOL/test/high"),
    "HSTS": ("RESIDE/HSTS/hazy", "RESIDE/HSTS/gt"),
    "SOTS": ("RESIDE/SOTS/outdoor/hazy", "RESIDE/SOTS/outdoor/gt"),
    "GoPro": ("Deblur/test/GoPro/input", "Deblur/test/GoPro/target"),
}


def _training(folder: str, held_out: bool) -> list[str]:
    return [f"final/train/{folder}", f"tune/{'test' if held_out else 'train'}/{folder}"]


def placements(data: Path) -> Iterator[tuple[Path, list[str]]]:
    """Each file, with the folders that it goes to."""
    for side, lol in zip(SIDES, ("low", "high"), strict=True):
        for index, file in enumerate(sorted((data / "LOL/train" / lol).iterdir())):
            yield file, _training(f"LOL/{side}", index % 7 == 3)
        for file in (data / "syn_rain/train" / side).iterdir():
            scene = int(file.stem)
            yield file, _training(f"Rain100{'H' if scene % 2 else 'L'}/{side}", scene > 32)
    for index, file in enumerate(sorted((data / "BSDS").iterdir())):
        yield file, ["final/test/clean"] if index % 10 == 0 else _training("clean", index % 20 == 5)
    for name, folders in TEST_SETS.items():
        for side, folder in zip(SIDES, folders, strict=True):
            yield from ((file, [f"final/test/{name}/{side}"]) for file in (data / folder).iterdir())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("-o", "--output", type=Path, default=Path("datasets/study"))
    args = parser.parse_args()
    for file, folders in placements(args.data):
        for folder in folders:
            (args.output / folder).mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, args.output / folder / file.name)


if __name__ == "__main__":
    main()
