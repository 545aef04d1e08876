"""`udbm restore`"""

import sys
from argparse import Namespace
from typing import Any

from udbm_plugin.cli.common import add_model, command, path, positive


def add_commands(commands: Any) -> None:
    parser = command(commands, "restore", restore)
    parser.add_argument("inputs", nargs="+", type=path, metavar="INPUT", help="photos, or folders of them")
    parser.add_argument("-o", "--output", type=path, required=True, metavar="FOLDER")
    add_model(parser)
    parser.add_argument("--steps", type=positive, default=1, help="sampling steps (default: 1)")
    parser.add_argument("--eta", type=float, default=0, help="with several steps: 0 is DDIM (default) and 1 is DDPM")
    parser.add_argument("--seed", type=int, default=0, help="of the sampler's noise (default: 0)")
    parser.add_argument("--strength", type=float, default=1, help="a factor on the uncertainty map (default: 1)")
    parser.add_argument(
        "--equalize",
        choices=["auto", "always", "never"],
        default="auto",
        help="auto equalises dark photos if the model was trained on equalised ones",
    )
    parser.add_argument("--tlc", action="store_true", help="test-time local pooling")
    parser.add_argument("--cuda-graphs", action="store_true", help="on a GPU, replay the kernels of repeated sizes")
    parser.add_argument("--uncertainty", action="store_true", help="also save NAME.uncertainty.png")
    parser.add_argument("--compare", action="store_true", help="also save NAME.compare.png, before and after")
    parser.add_argument("--png", action="store_true", help="save PNG instead of each photo's own format")
    parser.add_argument("--overwrite", action="store_true", help="replace existing results instead of skipping them")


def restore(args: Namespace) -> int:
    """Restore photos and folder trees."""
    from tqdm import tqdm

    from udbm_plugin.evaluation.pictures import EXTRAS
    from udbm_plugin.inference.folders import plan, restore_files
    from udbm_plugin.inference.restorer import Restorer, Settings

    equalize = {"auto": None, "always": True, "never": False}[args.equalize]
    settings = Settings(args.steps, args.eta, args.seed, args.strength, equalize, args.tlc)
    extras = {name: draw for name, draw in EXTRAS.items() if getattr(args, name)}
    jobs = plan(args.inputs, args.output, args.png, list(extras))
    restorer = Restorer.load(args.model, args.device, args.precision, args.cuda_graphs)
    skipped = failed = 0
    with tqdm(total=len(jobs), unit="photo", disable=None) as bar:

        def show(share: float) -> None:
            bar.set_postfix_str(f"this one {share:.0%}", refresh=False)
            bar.update(0)

        for outcome in restore_files(restorer, jobs, settings, extras, args.png, args.overwrite, show):
            if outcome.error is not None:
                bar.write(f"Failed: {outcome.job.source}: {outcome.error}", sys.stderr)
            elif outcome.equalized:
                bar.write(f"Equalised as low light: {outcome.job.source}")
            skipped, failed = skipped + outcome.skipped, failed + (outcome.error is not None)
            bar.update()
    summary = f"Restored {len(jobs) - skipped - failed} of {len(jobs)} into {args.output}."
    summary += f" Skipped {skipped} whose results exist; --overwrite replaces those." * bool(skipped)
    print(summary + f" {failed} failed." * bool(failed))
    return int(failed > 0)
