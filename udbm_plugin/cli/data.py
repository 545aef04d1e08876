"""`udbm data`"""

from argparse import Namespace
from typing import Any

from udbm_plugin.cli.common import add_options, add_output, command, path, positive
from udbm_plugin.errors import UdbmError

_SHOWN = 10


def add_commands(commands: Any) -> None:
    actions = commands.add_parser("data", help="Check data, build LMDBs or synthesise pairs.")
    actions = actions.add_subparsers(required=True, metavar="ACTION")
    parser = command(actions, "check", check)
    add_options(parser, several=True)
    add_output(parser, "results/data_check")
    add_options(command(actions, "lmdb", lmdb), several=True)
    parser = command(actions, "synth", synth)
    parser.add_argument("clean", type=path, help="a folder of clean photos")
    parser.add_argument("-o", "--output", type=path, required=True, metavar="FOLDER", help="gets input/ and target/")
    parser.add_argument("--degrade", required=True, help="such as rain, mist or dim_jpeg; docs/data.md lists them")
    parser.add_argument("--sigma", type=positive, nargs="+", help="of noise (default: 15 25 50)")
    parser.add_argument("--copies", type=positive, default=1, help="inputs per photo (default: 1)")
    parser.add_argument("--seed", type=int, default=0)


def check(args: Namespace) -> int:
    """Pair and decode every image, compare the counts with the published ones, and look for test leaks."""
    from udbm_plugin.config.sets import sets_in
    from udbm_plugin.data.images import write_image
    from udbm_plugin.evaluation.data_check import check_set, find_leaks
    from udbm_plugin.evaluation.pictures import grid
    from udbm_plugin.evaluation.tables import align
    from udbm_plugin.files import write_text

    checks = [check_set(s.name, s.spec, s.scored is None, s.absent) for s in sets_in(args.opt, args.force_yml)]
    lines = [["set", "images", "published", "depth and range", "unused targets", "problems"]]
    for found in checks:
        count = ("unusable" if found.problems else "missing") if found.count is None else f"{found.count:,}"
        published = " or ".join(f"{number:,}" for number in found.published)
        depths = [f"{bits} bits, {low:,} to {high:,}" for bits, (low, high) in sorted(found.ranges.items())]
        depth = "; ".join(depths) + (f", white at {found.white:,}" if found.white else "")
        lines.append([found.name, count, published, depth, f"{found.unused_targets:,}", f"{len(found.problems):,}"])
    print(align(lines))
    findings = {
        "Problems": [f"{found.name}: {problem}" for found in checks for problem in found.problems],
        "Test targets that look like training targets": [f"{test} = {train}" for test, train in find_leaks(checks)],
    }
    for title, items in findings.items():
        print(f"\n{title}: {len(items):,}", *items[:_SHOWN], sep="\n  ")
    write_text(args.output / "findings.txt", "".join(f"{item}\n" for items in findings.values() for item in items))
    if examples := [found.examples for found in checks if found.examples]:
        write_image(args.output / "pairs.png", grid(examples))
    print(f"\nAll findings and a sheet of pairs are in {args.output}.")
    return int(bool(findings["Problems"]) or not examples)


def lmdb(args: Namespace) -> None:
    """Build an LMDB for each folder that the options name."""
    from udbm_plugin.config.sets import build_lmdbs

    for target, state in build_lmdbs(args.opt, args.force_yml):
        print(f"{target}: {state}")
    print("To read them, add --force_yml io_backend:type=lmdb")


def synth(args: Namespace) -> None:
    """Write a synthetic paired set from clean photos. The same seed gives the same files."""
    from udbm_plugin.data.degradations import DEFAULT_SIGMAS
    from udbm_plugin.data.synthesize import synthesize

    if args.sigma and "noise" not in args.degrade:
        raise UdbmError("--sigma is for noise. Add it to --degrade, as in rain_noise, or leave --sigma out.")
    count = synthesize(args.clean, args.output, args.degrade, args.copies, args.seed, args.sigma or DEFAULT_SIGMAS)
    print(f"Wrote {count:,} pairs to {args.output / 'input'} and {args.output / 'target'}.")
