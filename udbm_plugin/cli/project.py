"""`udbm init`, `udbm demo` and `udbm report`"""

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
    parser = command(commands, "report", report)
    parser.add_argument("runs", nargs="+", type=path, metavar="RUN", help="results folders that test.py wrote")
    add_output(parser, "results/report")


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
    """Train and score a tiny model on scikit-image's sample photos, in a few minutes."""
    start = time.perf_counter()
    from udbm_plugin.evaluation.tables import as_text, run_table
    from udbm_plugin.host.demo import run_demo

    scores, model, picture = run_demo(args.output, args.force_yml)
    print(f"\n{as_text(run_table(scores.sets, list(scores.metrics)))}\n")
    print(f"Model:   {model}\nPicture: {picture}\nTook {time.perf_counter() - start:.0f} s.")


def report(args: Namespace) -> None:
    """Lay test runs side by side, as Markdown, LaTeX, CSV and HTML."""
    from udbm_plugin.evaluation.report import write_report
    from udbm_plugin.evaluation.tables import as_text

    print(as_text(write_report(args.runs, args.output)))
    print(f"Wrote report.md, report.tex, report.csv and report.html in {args.output}.")
