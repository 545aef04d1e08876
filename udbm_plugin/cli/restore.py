"""`udbm restore`"""

import sys
from argparse import Namespace
from dataclasses import replace
from typing import Any

from udbm_plugin.cli.common import add_model, command, path, positive
from udbm_plugin.errors import some


def add_commands(commands: Any) -> None:
    parser = command(commands, "restore", restore)
    parser.add_argument("inputs", nargs="+", type=path, metavar="INPUT", help="photos, or folders of them")
    parser.add_argument("-o", "--output", type=path, required=True, metavar="FOLDER")
    add_model(parser, required=False)
    parser.add_argument("--steps", type=positive, default=1, help="sampling steps (default: 1)")
    parser.add_argument("--eta", type=float, default=0.0, help="with several steps: 0 is DDIM (default) and 1 is DDPM")
    parser.add_argument("--seed", type=int, default=0, help="of the sampler's noise (default: 0)")
    parser.add_argument("--strength", type=float, default=1.0, help="a factor on the uncertainty map (default: 1)")
    parser.add_argument(
        "--equalize",
        choices=["auto", "always", "never"],
        default="auto",
        help="auto equalises underexposed photos if the model was trained on equalised ones",
    )
    parser.add_argument("--tlc", action="store_true", help="pool over windows instead of the whole photo")
    parser.add_argument("--ensemble", action="store_true", help="average eight flips and turns, in eight times as long")
    parser.add_argument("--white-level", type=positive, help="of 16-bit photos (default: as in the model's training)")
    parser.add_argument("--cuda-graphs", action="store_true", help="on a GPU, replay the kernels of repeated sizes")
    parser.add_argument("--uncertainty", action="store_true", help="also save NAME.uncertainty.png")
    parser.add_argument("--compare", action="store_true", help="also save NAME.compare.png, before and after")
    parser.add_argument("--png", action="store_true", help="save PNG instead of each photo's own format")
    parser.add_argument(
        "--overwrite", action="store_true", help="replace earlier results; other files are never replaced"
    )


def restore(args: Namespace) -> int:
    """Restore photos and folder trees."""
    from tqdm import tqdm

    from udbm_plugin.evaluation.pictures import EXTRAS
    from udbm_plugin.inference.folders import plan, restore_files
    from udbm_plugin.inference.restorer import Restorer, Settings
    from udbm_plugin.networks.checkpoint import TLC_ADVICE, read_checkpoint

    equalize = {"auto": None, "always": True, "never": False}[args.equalize]
    settings = Settings(args.steps, args.eta, args.seed, args.strength, equalize, args.tlc)
    settings = replace(settings, ensemble=args.ensemble, white_level=args.white_level)
    extras = {name: draw for name, draw in EXTRAS.items() if getattr(args, name)}
    jobs, earlier, others = plan(args.inputs, args.output, args.png, list(extras))
    checkpoint = read_checkpoint(args.model)
    restorer, model = Restorer.of(checkpoint, args.device, args.precision, args.cuda_graphs), checkpoint.identity()
    if not args.tlc and checkpoint.wants_tlc:
        print(f"{TLC_ADVICE} Add --tlc.", file=sys.stderr)
    del checkpoint
    idle = {"--eta": args.eta and args.steps == 1, "--cuda-graphs": args.cuda_graphs and restorer.device.type != "cuda"}
    if restorer.spec.stage != "bridge":
        idle |= {"--steps": args.steps > 1, "--eta": args.eta, "--seed": args.seed, "--strength": args.strength != 1}
    if any(idle.values()):
        print(f"With this model, device and steps, {', '.join(filter(idle.get, idle))} has no effect.", file=sys.stderr)
    skipped = failed = 0
    with tqdm(total=len(jobs), unit="photo", disable=None) as bar:

        def show(share: float) -> None:
            bar.set_postfix_str(f"this one {share:.0%}", refresh=False)
            bar.update(0)

        for outcome in restore_files(restorer, model, jobs, settings, extras, list(EXTRAS), args.overwrite, show):
            if outcome.error is not None:
                bar.write(f"Failed: {outcome.job.source}: {outcome.error}", sys.stderr)
            elif outcome.verdict == "underexposed":
                bar.write(f"Equalised as low light: {outcome.job.source}. --equalize never prevents that.")
            elif outcome.verdict not in (None, "bright"):
                bar.write(f"Not equalised, as it {outcome.verdict}: {outcome.job.source}. --equalize always does so.")
            for remark in outcome.remarks:
                bar.write(f"{outcome.job.source}: {remark}")
            skipped, failed = skipped + outcome.skipped, failed + (outcome.error is not None)
            bar.update()
    if others:
        print(f"Passed over {len(others):,} videos and raw files: {some(others, 20)}.")
    summary = f"Restored {len(jobs) - skipped - failed} of {len(jobs)} into {args.output}."
    summary += f" Skipped {skipped} whose results are there already." * bool(skipped)
    summary += f" Passed over {earlier} earlier results among the inputs." * bool(earlier)
    print(summary + f" {failed} failed." * bool(failed))
    return int(failed > 0)
