import os

import numpy as np
import onnxruntime
import pytest
import torch
from support import GOLDEN, randomize

from udbm_plugin import Restorer, UdbmError
from udbm_plugin.cli import main
from udbm_plugin.inference.export import export
from udbm_plugin.networks import limits
from udbm_plugin.networks.checkpoint import read_checkpoint, weights_of, write_checkpoint
from udbm_plugin.networks.pipeline import Pipeline, build_pipeline
from udbm_plugin.networks.spec import ModelSpec

AUTHORS = [str(GOLDEN / "stage1.pt"), str(GOLDEN / "model-600.pt")]


def test_convert_writes_a_self_describing_file_once(tmp_path, capsys):
    output = tmp_path / "model.safetensors"
    assert main(["convert", *AUTHORS, "-o", str(output)]) == 0
    spec = Restorer.load(output).spec
    assert (spec.network_u["width"], spec.network_g["width"], spec.equalize) == (4, 6, True)
    assert main(["convert", *AUTHORS, "-o", str(output)]) == 1
    assert main(["convert", *AUTHORS[::-1], "-o", str(tmp_path / "other.pth")]) == 1
    assert main(["convert", *AUTHORS, "-o", str(tmp_path / "model.bin")]) == 1
    errors = capsys.readouterr().err
    assert "--overwrite" in errors and "swapped" in errors and "must end in" in errors
    assert list(tmp_path.iterdir()) == [output]


def test_export_keeps_only_the_ema_weights(model_file, tmp_path):
    pipeline = read_checkpoint(model_file).pipeline()
    averaged = weights_of(pipeline)
    write_checkpoint(tmp_path / "net_g.pth", pipeline.spec, {k: 0 * v for k, v in averaged.items()}, averaged)
    assert main(["export", str(tmp_path / "net_g.pth"), "-o", str(tmp_path / "slim.safetensors")]) == 0
    torch.testing.assert_close(read_checkpoint(tmp_path / "slim.safetensors").weights, averaged, rtol=0, atol=0)
    assert (tmp_path / "slim.safetensors").stat().st_size < 0.6 * (tmp_path / "net_g.pth").stat().st_size


def test_the_onnx_graph_gives_the_golden_image_and_takes_any_size(model_file, tmp_path):
    assert main(["export", str(model_file), "-o", str(tmp_path / "model.onnx")]) == 0
    session, golden = onnxruntime.InferenceSession(tmp_path / "model.onnx"), np.load(GOLDEN / "expected.npz")
    (result,) = session.run(None, {"image": golden["image"], "noise": golden["noise"]})
    assert np.abs(result - golden["restored_1_step"]).max() < 1e-5
    for size in ((1, 1), (32, 16), (5, 131)):
        image, noise = torch.rand(1, 3, *size), torch.randn(1, 3, *size)
        expected = Restorer.load(model_file, "cpu", "fp32")(image, noise=noise, equalize=False)
        assert (
            np.abs(session.run(None, {"image": image.numpy(), "noise": noise.numpy()})[0] - expected.numpy()).max()
            < 1e-5
        )


@pytest.mark.parametrize(
    "network",
    [
        {"type": "NAFNet", "width": 4, "enc_blk_nums": [1], "dec_blk_nums": [1]},
        {"type": "Restormer", "dim": 4, "num_blocks": [1] * 4, "num_refinement_blocks": 1, "heads": [1, 2, 2, 2]},
    ],
    ids=["NAFNet", "Restormer"],
)
def test_the_baselines_export_to_onnx(network, tmp_path):
    assert export(randomize(Pipeline(ModelSpec(network))), tmp_path / "model.onnx") < 1e-5


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_a_file_that_carries_code_is_refused_unrun(tmp_path):
    torch.save({"params": Payload(tmp_path / "ran")}, tmp_path / "code.pth")
    with pytest.raises(UdbmError, match="could run code"):
        Restorer.load(tmp_path / "code.pth")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"params": {"conv.weight": torch.zeros(1)}}, "does not say which network"),
        ({"optimizers": [], "iter": 1}, "training state"),
        ([1, 2], "not weights"),
        ({"notes": "hello"}, "no network weights"),
        ({"params": {"a": torch.zeros(1)}, "udbm": '{"format": 99, "written_by": "9.0"}'}, "9.0. Upgrade"),
    ],
)
def test_a_foreign_file_is_explained(tmp_path, content, message):
    torch.save(content, tmp_path / "file.pth")
    with pytest.raises(UdbmError, match=message):
        Restorer.load(tmp_path / "file.pth")


@pytest.mark.parametrize("name", ["cut.pth", "cut.safetensors"])
def test_a_truncated_file_is_named(model_file, tmp_path, name):
    checkpoint, path = read_checkpoint(model_file), tmp_path / name
    write_checkpoint(path, checkpoint.spec, checkpoint.weights)
    path.write_bytes(path.read_bytes()[:-500])
    with pytest.raises(UdbmError, match=f"{name} is truncated"):
        Restorer.load(path)


def test_the_authors_files_point_to_convert():
    with pytest.raises(UdbmError, match="udbm convert"):
        Restorer.load(AUTHORS[1])


def test_missing_ema_weights_do_not_fall_back(tmp_path):
    pipeline = randomize(Pipeline(ModelSpec({"type": "NAFNet", "width": 4})))
    write_checkpoint(tmp_path / "raw.pth", pipeline.spec, weights_of(pipeline))
    with pytest.raises(UdbmError, match="has no 'params_ema'"):
        read_checkpoint(tmp_path / "raw.pth", "params_ema")


@pytest.mark.parametrize("name", ["hole.pth", "hole.safetensors"])
def test_zeros_inside_a_file_are_refused(model_file, tmp_path, name):
    checkpoint, path = read_checkpoint(model_file), tmp_path / name
    write_checkpoint(path, checkpoint.spec, checkpoint.weights)
    data = path.read_bytes()
    start = data.index(max(checkpoint.weights.values(), key=torch.numel).numpy().tobytes()[:64])
    path.write_bytes(data[:start] + bytes(3000) + data[start + 3000 :])
    with pytest.raises(UdbmError, match=f"{name} is truncated, damaged"):
        Restorer.load(path)


def test_files_without_a_checksum_open_and_torchs_old_format_once_saved_again(tmp_path):
    weights = weights_of(randomize(Pipeline(ModelSpec({"type": "NAFNet", "width": 4}))))
    torch.save(weights, old := tmp_path / "old.pth", _use_new_zipfile_serialization=False)
    with pytest.raises(UdbmError, match=r"format from before 1\.6.*save it again"):
        Restorer.load(old)
    torch.save(torch.load(old, "cpu", weights_only=False), old)
    torch.serialization.set_crc32_options(False)
    try:
        torch.save(weights, tmp_path / "no_crc.pth")
    finally:
        torch.serialization.set_crc32_options(True)
    for path in tmp_path.iterdir():
        torch.testing.assert_close(weights_of(Restorer.load(path, "cpu").pipeline), weights)


@pytest.mark.parametrize("claim", [{"width": 2000}, {"width": 200}, {"width": 10**9}, {"depth": 10**6, "width": 4}])
def test_a_tiny_file_cannot_claim_a_huge_network(tmp_path, claim):
    spec = ModelSpec({"type": "UDBMArch"}, {"type": "UncertaintyArch", **claim})
    write_checkpoint(tmp_path / "tiny.pth", spec, {"a": torch.zeros(1)})
    with pytest.raises(UdbmError, match="Cannot build UncertaintyArch"):
        Restorer.load(tmp_path / "tiny.pth")


def test_a_network_that_is_counted_before_it_is_built_gets_the_same_weights(monkeypatch):
    def built():
        torch.manual_seed(0)
        return weights_of(build_pipeline(ModelSpec({"type": "NAFNet", "enc_blk_nums": [2], "dec_blk_nums": [1]})))

    expected = built()
    monkeypatch.setattr(limits, "_ON_TRUST", 1000)
    torch.testing.assert_close(built(), expected, rtol=0, atol=0)
