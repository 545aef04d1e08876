"""Cards that torch cannot use. The mocks answer as torch.cuda and nvidia-smi do on such machines."""

import os
import runpy
import subprocess
import warnings

import numpy as np
import pytest
import torch
import torchvision  # noqa: F401  # it checks torch.version.cuda when imported, so that must come before the mocks
from support import score, scoring_options, train, train_options

from udbm_plugin import Restorer, UdbmError, gpus
from udbm_plugin.gpus import gpu_trouble
from udbm_plugin.hardware import choose_device

CODES = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120"]
FAULTS = {
    "driver": ({"error": "The NVIDIA driver on your system is too old (found version 12040)."}, "too old.*580"),
    "old card": ({"cards": [(7, 0)]}, r"no code for the Card \(sm_70\).*CUDA 12.6"),
    "new card": ({"cards": [(12, 0)], "codes": CODES[:4]}, "sm_120.*a newer CUDA"),
    "cpu build": ({"cuda": None, "cards": []}, "is a CPU build"),
    "no reboot": (
        {"cards": [], "error": "Error 803", "smi": "Failed to initialize NVML: Driver/library version mismatch"},
        "CUDA does not start: Error 803",
    ),
}


@pytest.fixture
def machine(monkeypatch, tmp_path):
    def machine(cuda="13.0", cards=((8, 0),), codes=CODES, error=None, smi="GPU 0: Card (UUID: GPU-1)"):
        def capability(index=None):
            if error:
                raise RuntimeError(error)
            return cards[index or 0]

        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{smi}'\n")
        (tmp_path / "nvidia-smi").chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        monkeypatch.setattr(torch.version, "cuda", cuda)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(cards))
        monkeypatch.setattr(torch.cuda, "get_device_capability", capability)
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda index=None: "Card")
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: codes)

    return machine


@pytest.mark.parametrize(("setup", "cause"), FAULTS.values(), ids=FAULTS)
def test_training_stops_and_restoring_warns(machine, setup, cause, data_root, model_file, tmp_path):
    machine(**setup)
    for count in ("auto", 1):
        with pytest.raises(UdbmError, match=f"{cause}.*num_gpu: 0"):
            train(tmp_path, train_options(data_root, num_gpu=count))
    assert not (tmp_path / "experiments").exists()
    with pytest.raises(UdbmError, match=cause):
        choose_device("cuda")
    with pytest.warns(UserWarning, match=f"Running on the CPU.*{cause}"):
        restorer = Restorer.load(model_file)
    assert restorer.device.type == "cpu"
    assert restorer.restore(np.zeros((20, 20, 3), np.uint8)).image.shape == (20, 20, 3)


def test_scoring_warns_and_so_does_the_installer(machine, data_root, model_file, tmp_path, capsys):
    machine(cards=[(7, 0)])
    with pytest.warns(UserWarning, match="Running on the CPU.*sm_70"):
        assert (score(tmp_path, scoring_options(data_root, model_file, num_gpu="auto")) / "scores.json").exists()
    runpy.run_path(gpus.__file__, run_name="__main__")
    assert f"Warning: {gpu_trouble()}" in capsys.readouterr().err


def test_the_cpu_can_be_asked_for(machine, monkeypatch, data_root, tmp_path):
    machine(cuda=None, cards=[])
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert choose_device("cpu").type == "cpu"
    assert (train(tmp_path / "zero", train_options(data_root, num_gpu=0)) / "models/net_g_latest.pth").exists()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert (train(tmp_path / "hidden", train_options(data_root, num_gpu="auto")) / "models/net_g_latest.pth").exists()


@pytest.mark.parametrize(
    ("card", "codes", "works"),
    [
        ((8, 9), CODES, True),
        ((9, 0), ["sm_90a"], True),
        ((10, 3), CODES, True),
        ((12, 0), ["sm_90", "compute_90"], True),
        ((7, 0), ["sm_75", "compute_75"], False),
        ((9, 0), ["sm_86"], False),
    ],
)
def test_which_code_runs_on_which_card(machine, card, codes, works):
    machine(cards=[card], codes=codes)
    assert (gpu_trouble() is None) == works


def test_a_card_that_is_not_used_does_not_matter(machine):
    machine(cards=[(8, 0), (6, 1)])
    assert gpu_trouble() is None and "sm_61" in gpu_trouble(1)


def test_without_a_card_nothing_is_said_or_started(machine, monkeypatch, tmp_path):
    machine(cards=[], error="Found no NVIDIA driver", smi="No devices were found")
    assert gpu_trouble() is None
    (tmp_path / "nvidia-smi").unlink()
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(subprocess, "run", lambda *_, **__: pytest.fail("a process was started"))
    assert gpu_trouble() is None
