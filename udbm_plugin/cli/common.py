"""Arguments that several commands share."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

from udbm_plugin.files import SHIPPED, user_path


def command(commands: Any, name: str, run: Callable[[Namespace], int | None]) -> ArgumentParser:
    """Add a command whose help is the docstring of `run`."""
    parser = commands.add_parser(name, help=run.__doc__, description=run.__doc__)
    parser.set_defaults(run=run)
    return parser


def path(text: str) -> Path:
    return user_path(text)


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"'{text}' is not a whole number above 0")
    return int(text)


def add_model(parser: ArgumentParser, precision: str = "auto", required: bool = True) -> None:
    meaning = f"a .pth or .safetensors checkpoint, or '{SHIPPED}'" + " (the default)" * (not required)
    parser.add_argument("-m", "--model", type=path, required=required, default=SHIPPED, help=meaning)
    add_hardware(parser, precision)


def add_hardware(parser: ArgumentParser, precision: str = "auto") -> None:
    parser.add_argument("--device", default="auto", help="a torch device, such as cpu or cuda:1 (default: auto)")
    parser.add_argument(
        "--precision", choices=["auto", "fp32", "bf16"], default=precision, help=f"default: {precision}"
    )


def add_options(parser: ArgumentParser, several: bool = False, required: bool = True) -> None:
    many: dict[str, Any] = {"nargs": "+", "action": "extend"} if several else {}
    parser.add_argument(
        "-opt", type=path, required=required, metavar="YAML", help="options file" + "s" * several, **many
    )
    parser.add_argument(
        "--force_yml", nargs="+", action="extend", default=[], metavar="KEY=VALUE", help="as in train.py"
    )


def add_output(parser: ArgumentParser, default: str) -> None:
    parser.add_argument("-o", "--output", type=path, default=default, metavar="FOLDER", help=f"default: {default}")
