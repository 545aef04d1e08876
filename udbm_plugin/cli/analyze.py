"""`udbm analyze`"""

from argparse import Namespace
from typing import Any

from udbm_plugin.cli.common import add_hardware, add_model, add_options, add_output, command, path, positive
from udbm_plugin.errors import UdbmError


def add_commands(commands: Any) -> None:
    group = commands.add_parser("analyze", help="Run the paper's analyses.").add_subparsers(
        required=True, metavar="KIND"
    )
    parsers = {run.__name__: command(group, run.__name__, run) for run in (schedule, steps, tsne, perturb, cost)}
    add_options(parsers["schedule"], required=False)
    for name in ("steps", "tsne", "cost"):
        add_options(parsers[name])
    for name in ("steps", "tsne", "perturb"):
        add_model(parsers[name], precision="fp32")
    add_hardware(parsers["cost"])
    parsers["steps"].add_argument("--steps", type=positive, nargs="+", default=[1, 2, 4, 5, 8, 10])
    parsers["steps"].add_argument("--max-images", type=positive, help="per set (default: all)")
    parsers["tsne"].add_argument("--max-images", type=positive, default=50, help="per set (default: 50)")
    parsers["perturb"].add_argument("image", type=path)
    parsers["perturb"].add_argument("--target", type=path, help="the clean image, to score against")
    for parser in parsers.values():
        add_output(parser, "results/analysis")


def _finish(analysis: Any, args: Namespace) -> None:
    analysis.write(args.output, args.run.__name__)
    print(f"{analysis}\nWrote {args.run.__name__}.csv{' and .png' * bool(analysis.png)} in {args.output}.")


def _options(args: Namespace) -> Any:
    from udbm_plugin.config.loading import load_options
    from udbm_plugin.config.schema import Options

    options = load_options(args.opt, args.force_yml)
    if not isinstance(options, Options):
        raise UdbmError(f"{args.opt} is for {options.model_type}. Add --force_yml model_type=RestorationModel.")
    return options


def _restorer(args: Namespace) -> Any:
    from udbm_plugin import Restorer

    return Restorer.load(args.model, args.device, args.precision)


def _test_sets(options: Any, restorer: Any, limit: int | None) -> list[tuple[Any, Any]]:
    """Each test set that is there, with its pairs behind a progress bar."""
    from tqdm import tqdm

    from udbm_plugin.config.sets import named_sets

    def pairs(found: Any) -> Any:
        yield from tqdm(found.pairs(restorer.spec, limit), found.name, leave=False, disable=None)

    sets = [found for found in named_sets(options) if found.scored is not None]
    if missing := [found.name for found in sets if found.absent]:
        print(f"Missing, and left out: {', '.join(missing)}.")
    if len(missing) == len(sets):
        raise UdbmError("None of the file's test sets exists. Set data_root with --force_yml.")
    return [(found.scored, pairs(found)) for found in sets if not found.absent]


def schedule(args: Namespace) -> None:
    """Plot a schedule, its path velocity and its drift. Without -opt, the paper's."""
    from udbm_plugin.bridge import build_schedule
    from udbm_plugin.evaluation.analysis.schedules import analyze_schedule

    if args.force_yml and not args.opt:
        raise UdbmError("--force_yml changes an options file. Give one with -opt.")
    bridge = _options(args).bridge if args.opt else None
    _finish(analyze_schedule(build_schedule(bridge.schedule.model_dump() if bridge else {})), args)


def steps(args: Namespace) -> None:
    """Score a test file's sets against the number of steps, with the end-point alignment test."""
    from udbm_plugin.evaluation.analysis.steps import analyze_steps
    from udbm_plugin.evaluation.scorer import Scorer

    options, restorer = _options(args), _restorer(args)
    scorer, settings = Scorer(options.val.metrics, options.val.rounded), options.val.sampling
    del settings["steps"]
    sets = {entry.name: pairs for entry, pairs in _test_sets(options, restorer, args.max_images)}
    _finish(analyze_steps(restorer, sets, scorer, args.steps, **settings), args)


def tsne(args: Namespace) -> None:
    """Plot t-SNE and the silhouette coefficient by task along t."""
    from udbm_plugin.evaluation.analysis.manifold import analyze_manifold

    restorer = _restorer(args)
    sets = _test_sets(_options(args), restorer, args.max_images)
    labelled = ((entry.task or entry.name, pair) for entry, pairs in sets for pair in pairs)
    _finish(analyze_manifold(restorer, labelled, (1, 0.75, 0.5, 0.25, 0)), args)


def perturb(args: Namespace) -> None:
    """Show a photo's result under the four perturbations of the uncertainty map."""
    from udbm_plugin.data.images import read_image
    from udbm_plugin.evaluation.analysis.perturbations import analyze_perturbations

    photo, target = read_image(args.image), args.target and read_image(args.target)
    _finish(analyze_perturbations(_restorer(args), photo, target), args)


def cost(args: Namespace) -> None:
    """Count the parameters and multiply-adds of an options file's model, and time it."""
    from udbm_plugin import Restorer
    from udbm_plugin.config.description import describe_file
    from udbm_plugin.evaluation.analysis.cost import analyze_cost
    from udbm_plugin.networks.pipeline import build_pipeline

    pipeline = build_pipeline(describe_file(args.opt, args.force_yml))
    _finish(analyze_cost(Restorer(pipeline, args.device, args.precision)), args)
