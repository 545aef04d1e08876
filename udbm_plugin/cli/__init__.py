"""The `udbm` command: parsing and printing only. Each subcommand imports what it needs, so `--help` is instant."""

import argparse
import sys
from collections.abc import Sequence

from udbm_plugin import __version__
from udbm_plugin.cli import analyze, data, models, plan, project, restore, scores
from udbm_plugin.errors import UdbmError
from udbm_plugin.extensions import load_extensions


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("udbm", description="Restore photos with UDBM, and prepare and compare its runs.")
    parser.add_argument("--version", action="version", version=f"udbm_plugin {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in (restore, models, project, plan, data, scores, analyze):
        module.add_commands(commands)
    args = parser.parse_args(arguments)
    if hasattr(sys.stdout, "reconfigure"):  # file names need not be valid in the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        load_extensions()
        return args.run(args) or 0
    except UdbmError as error:
        print(f"Error: {error}", file=sys.stderr)
        return 1
    except OSError as error:
        if error.filename is None:
            raise
        print(f"Error: {error.strerror}: {error.filename}. Check the path and its rights.", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
