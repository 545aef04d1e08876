"""Copies the study's images from the benchmark layout into `train` and `test`."""

import argparse
import shutil
from collections.abc import Iterator
from pathlib import Path

TEST_SETS = {
    "Rain100L": ("syn_rain/test/Rain100L/input", "syn_rain/test/Rain100L/target"),
    "Rain100H": ("syn_rain/test/Rain100H/input", "syn_rain/test/Rain100H/target"),
    "LOL": ("LOL/test/low", "LOL/test/high"),
    "HSTS": ("RESIDE/HSTS/hazy", "RESIDE/HSTS/gt"),
    "SOTS": ("RESIDE/SOTS/outdoor/hazy", "RESIDE/SOTS/outdoor/gt"),
    "GoPro": ("Deblur/test/GoPro/input", "Deblur/test/GoPro/target"),
}


def placements(data: Path) -> Iterator[tuple[Path, str]]:
    """Each file, with the folder that it goes to."""
    for number, (side, lol) in enumerate((("input", "low"), ("target", "high"))):
        yield from ((file, f"train/LOL/{side}") for file in (data / "LOL/train" / lol).iterdir())
        for file in (data / "syn_rain/train" / side).iterdir():
            yield file, f"train/Rain100{'H' if int(file.stem) % 2 else 'L'}/{side}"
        for name, folders in TEST_SETS.items():
            yield from ((file, f"test/{name}/{side}") for file in (data / folders[number]).iterdir())
    yield from ((file, "train/clean") for file in (data / "BSDS").iterdir())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("-o", "--output", type=Path, default=Path("datasets/study"))
    args = parser.parse_args()
    for file, folder in placements(args.data):
        (args.output / folder).mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, args.output / folder / file.name)


if __name__ == "__main__":
    main()
