"""`udbm convert` and `udbm export`"""

from argparse import Namespace
from pathlib import Path
from typing import Any

from udbm_plugin.cli.common import command, path
from udbm_plugin.errors import UdbmError
from udbm_plugin.files import SHIPPED, model_path


def add_commands(commands: Any) -> None:
    converter = command(commands, "convert", convert)
    converter.add_argument("stage1", type=path, help="the authors' stage1.pt")
    converter.add_argument("stage2", type=path, help="the authors' model-600.pt")
    exporter = command(commands, "export", export)
    exporter.add_argument(
        "model", type=path, nargs="?", default=SHIPPED, help="a checkpoint (default: the shipped model)"
    )
    exporter.add_argument("--weights", choices=["params", "params_ema"], help="default: the EMA weights, if any")
    for parser in (converter, exporter):
        parser.add_argument("-o", "--output", type=path, required=True, help="a .safetensors, .pth or .onnx file")
        parser.add_argument("--overwrite", action="store_true", help="replace the output if it exists")


def _guard(args: Namespace, *inputs: Path) -> None:
    if any(args.output.resolve() == given.resolve() for given in inputs):
        raise UdbmError(f"{args.output} is also an input. Choose another name.")
    if args.output.exists() and not args.overwrite:
        raise UdbmError(f"{args.output} exists. Choose another name, or add --overwrite.")


def _write(pipeline: Any, output: Path) -> None:
    from udbm_plugin.inference.export import export

    if output.suffix.lower() == ".onnx":
        print("Exporting, which takes a few minutes for a large model.", flush=True)
    difference = export(pipeline, output)
    size = output.stat().st_size / 1e6
    print(f"Wrote {output} ({size:.1f} MB). On a test image it is within {difference:.1e} of the model.")
    if output.suffix.lower() == ".onnx" and pipeline.spec.equalize:
        print("This model expects low-light inputs to be histogram-equalised. The graph does not do that.")
    if output.suffix.lower() == ".onnx" and (whites := pipeline.spec.white_levels):
        print(f"Divide 16-bit inputs by their white level. This model's training data had {whites}.")


def convert(args: Namespace) -> None:
    """Turn the UDBM authors' two checkpoints into one model file."""
    from udbm_plugin.networks.convert import convert

    _guard(args, args.stage1, args.stage2)
    _write(convert(args.stage1, args.stage2), args.output)


def export(args: Namespace) -> None:
    """Write a checkpoint as a slim safetensors file or an ONNX graph, and verify it."""
    from udbm_plugin.networks.checkpoint import read_checkpoint

    _guard(args, model_path(args.model))
    pipeline = read_checkpoint(args.model, args.weights).pipeline()
    _write(pipeline, args.output)
    if pipeline.spec.estimator_only:
        print("Its bridge is not trained yet, so the estimator restores alone.")
