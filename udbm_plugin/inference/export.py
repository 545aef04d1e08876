"""Exporting a model. A file is checked against the model before it gets its name."""

import tempfile
from pathlib import Path

import torch
from torch import Tensor, nn

from udbm_plugin.errors import UdbmError
from udbm_plugin.files import write_bytes
from udbm_plugin.inference.restorer import Restorer
from udbm_plugin.networks.building import call
from udbm_plugin.networks.checkpoint import SPEC_KEY, read_checkpoint, weights_of, write_checkpoint
from udbm_plugin.networks.pipeline import Pipeline, to_signed, to_unit
from udbm_plugin.networks.trials import quietly

TOLERANCE = 1e-3  # a quarter of an 8-bit level


class OneStep(nn.Module):
    """The whole one-step pipeline: a [0, 1] image and standard normal noise in, a [0, 1] image out."""

    def __init__(self, pipeline: Pipeline) -> None:
        super().__init__()
        self.pipeline = pipeline

    def forward(self, image: Tensor, noise: Tensor) -> Tensor:
        return to_unit(self.pipeline.restore(call, to_signed(image), lambda: noise)[0])


def export(pipeline: Pipeline, path: Path) -> float:
    """Write a .safetensors, .pth or .onnx file. Returns the largest difference between its output and the model's."""
    suffix = path.suffix.lower()
    if suffix not in (".safetensors", ".pth", ".onnx"):
        raise UdbmError(f"The name of {path} chooses the format, so it must end in .safetensors, .pth or .onnx.")
    generator = torch.Generator().manual_seed(0)
    image, noise = torch.rand(3, 3, 75, 101, generator=generator), torch.randn(3, 3, 75, 101, generator=generator)

    def run(model: Pipeline) -> Tensor:
        return Restorer(model, "cpu", "fp32")(image, noise=noise, equalize=False)

    expected = run(pipeline)
    with tempfile.TemporaryDirectory() as folder:
        draft = Path(folder, "model" + suffix)
        if suffix == ".onnx":
            output = _export_onnx(pipeline, draft, {"image": image, "noise": noise})
        else:
            write_checkpoint(draft, pipeline.spec, weights_of(pipeline))
            output = run(read_checkpoint(draft).pipeline())
        difference = float((output - expected).abs().max())
        if not difference <= TOLERANCE:
            raise UdbmError(f"The export differs from the model by {difference:.2g}, so it was not written.")
        write_bytes(path, draft.read_bytes())
    return difference


def _export_onnx(pipeline: Pipeline, path: Path, check: dict[str, Tensor]) -> Tensor:
    """Write the graph, and return what onnxruntime makes of `check`, which has another shape than the traced input."""
    if pipeline.spec.uncertainty == "bayescap":
        raise UdbmError("BayesCap needs the gamma function, which ONNX lacks. Export safetensors.")
    try:
        import onnx
        import onnxruntime
        import onnxscript  # noqa: F401
    except ImportError as error:
        raise UdbmError("ONNX export needs more packages. Run `pip install onnx onnxruntime onnxscript`.") from error
    sides = {0: "batch", 2: "height", 3: "width"}
    example = tuple(torch.rand(2, 3, 90, 140) for _ in check)
    try:
        with quietly("torch.onnx", "torch.export", "onnxscript"), torch.no_grad():
            torch.onnx.export(
                OneStep(pipeline).eval(),
                example,
                path,
                input_names=list(check),
                output_names=["restored"],
                dynamic_shapes=(sides, sides),
                opset_version=18,
                external_data=False,
                verbose=False,
            )
        model = onnx.load(path)
        onnx.helper.set_model_props(model, {SPEC_KEY: pipeline.spec.to_json()})
        onnx.save(model, path)
        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        inputs = {given.name: check[given.name].numpy() for given in session.get_inputs()}
        return torch.from_numpy(session.run(None, inputs)[0])
    except Exception as error:  # the exporter's and the runtime's errors share no base
        cause = str(error.__cause__ or error).strip().splitlines()[0]
        raise UdbmError(f"This model cannot be expressed in ONNX at every size: {cause} Export safetensors.") from error
