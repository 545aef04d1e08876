"""`udbm score` and `udbm report`"""

from argparse import Namespace
from pathlib import Path
from typing import Any

from udbm_plugin.cli.common import add_options, add_output, command, path
from udbm_plugin.errors import UdbmError


def add_commands(commands: Any) -> None:
    parser = command(commands, "score", score)
    parser.add_argument("results", type=path, metavar="FOLDER", help="the images, in a subfolder named after each set")
    add_options(parser)
    parser.add_argument("-o", "--output", type=path, required=True, metavar="FOLDER", help="such as results/METHOD")
    parser.add_argument("--align", choices=["centre", "top-left"], help="score the shared part of another size")
    parser = command(commands, "report", report)
    parser.add_argument("runs", nargs="*", type=path, metavar="RUN", help="results folders that test.py wrote")
    parser.add_argument(
        "--method",
        nargs="+",
        action="append",
        default=[],
        metavar=("NAME", "RUN"),
        help="the seeds of one method; runs named like NAME_seed1 need no such list",
    )
    parser.add_argument("--baseline", metavar="NAME", help="add paired confidence intervals against this method")
    parser.add_argument("--published", action="store_true", help="add the paper's Table 1 where it is comparable")
    add_output(parser, "results/report")


def score(args: Namespace) -> None:
    """Score another method's finished images under a test file's protocol, for a report."""
    from udbm_plugin.host.scoring import score_results

    print(score_results(args.opt, args.force_yml, args.results, args.output, args.align))
    print(f"The scores are in {args.output}.")


def report(args: Namespace) -> None:
    """Lay test runs side by side, as Markdown, LaTeX, CSV and HTML."""
    from udbm_plugin.evaluation.report import write_report
    from udbm_plugin.evaluation.tables import as_text

    named: dict[str, list[Path]] = {}
    for name, *runs in args.method:
        if not runs:
            raise UdbmError(f"--method takes a name and then its runs, but has only {name}.")
        named.setdefault(name, []).extend(map(path, runs))
    print(*map(as_text, write_report(args.runs, args.output, named, args.baseline, args.published)), sep="\n\n")
    print(f"Wrote report.md, report.tex, report.csv and report.html in {args.output}.")
