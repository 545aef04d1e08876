"""Training, validation and `Restorer` on fake CUDA tensors. Each check is also shown to catch a planted fault."""

import json
import sys
from pathlib import Path

import pytest
import torch
from support import REPO, execute

pytestmark = pytest.mark.skipif(torch.version.cuda is None, reason="needs a CUDA build of torch")


@pytest.fixture(scope="module")
def seen(data_root, tmp_path_factory):
    folder = tmp_path_factory.mktemp("fake")
    script = Path(__file__).with_name("scenes.py")
    execute([sys.executable, script, data_root, folder], PYTHONPATH=str(REPO / "tests"), CUDA_VISIBLE_DEVICES="")
    return json.loads((folder / "seen.json").read_bytes())


def faults(scene, dtype="torch.bfloat16", may_wait=False):
    kinds = {note.split(" in ")[0] for note in scene["notes"]} - ({"sync"} if may_wait else set())
    assert scene["convolutions"]
    return kinds | (scene["convolutions"].keys() - {dtype})


@pytest.mark.parametrize("stage", ["estimator", "bridge"])
@pytest.mark.parametrize("optimizer", ["Adam", "Muon"])
def test_a_step_stays_on_the_card_in_bf16_and_channels_last_without_waiting(seen, optimizer, stage):
    scene = seen[optimizer][stage]
    assert not faults(scene), scene
    assert scene["devices"] == ["cuda:0"] and scene["states"] > 400


def test_validation_runs_in_true_fp32(seen):
    scene = seen["Adam"]["validation"]
    assert not faults(scene, "torch.float32", may_wait=True) and scene["scores"] == ["psnr", "ssim"]


@pytest.mark.parametrize(("name", "dtype"), [("bf16", "bfloat16"), ("fp32", "float32"), ("Restormer", "float32")])
def test_restoring_never_waits_inside_a_network(seen, name, dtype):
    scene = seen["restoring"][name]
    assert not faults(scene, f"torch.{dtype}", may_wait=True) and scene["device"] == "cuda:0"
    assert set(scene["notes"]) <= {f"sync in {place}" for place in ("_check", "_restore_batch", "place", "sample")}


def test_the_memory_estimate_is_an_upper_one_and_not_far_off(seen):
    for case, memory in seen["memory"].items():
        assert memory["peak"] < memory["estimate"] < 2.2 * memory["peak"], case


@pytest.mark.parametrize(
    ("fault", "found"),
    [("device", {"mixed devices"}), ("precision", {"torch.float32", "TF32"}), ("layout", {"NCHW"}), ("sync", {"sync"})],
)
def test_a_planted_fault_in_training_is_found(seen, fault, found):
    assert faults(seen["planted"][fault]) == found


def test_a_planted_fault_in_restoring_is_found(seen):
    assert faults(seen["planted"]["TF32"], "torch.float32", may_wait=True) == {"TF32"}
    assert seen["planted"]["memory"]["peak"] > seen["planted"]["memory"]["estimate"]
