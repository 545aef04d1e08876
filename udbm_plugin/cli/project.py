"""`udbm init` and `udbm demo`"""

import time
from argparse import Namespace
from typing import Any

from udbm_plugin.cli.common import add_output, command, path


def add_commands(commands: Any) -> None:
    command(commands, "init", init).add_argument(
        "folder", type=path, nargs="?", default="options", help="default: options"
    )
    parser = command(commands, "demo", demo)
    add_output(parser, "udbm_demo")
    parser.add_argument("--force_yml", nargs="+", default=[], metavar="KEY=VALUE", help="overrides for the training")


def init(args: Namespace) -> None:
    """Write the shipped options into a folder. Files that are there already stay as they are."""
    from udbm_plugin.files import shipped_options, write_bytes

    for source in sorted(shipped_options().rglob("*.yml")):
        target = args.folder / source.relative_to(shipped_options())
        if target.exists():
            print(f"kept  {target}")
        else:
            write_bytes(target, source.read_bytes())
            print(f"wrote {target}")


def demo(args: Namespace) -> None:
    """Restore a sample photo with the shipped model, then fine-tune that for a new kind of damage."""
    start = time.perf_counter()
    from udbm_plugin.evaluation.tables import align
    from udbm_plugin.host.demo import run_demo

    rows, model, picture = run_demo(args.output, args.force_yml)
    lines = [[name, *("" if value is None else f"{value:.1f}" for value in values)] for name, *values in rows]
    print("", align([["PSNR in dB", "input", "shipped", "fine-tuned"], *lines]), "", sep="\n")
    print(f"Model:   {model}\nPicture: {picture}\nTook {time.perf_counter() - start:.0f} s.")
