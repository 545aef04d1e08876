import os

import pytest
import torch
from hypothesis import settings
from support import GOLDEN, write_pairs

from udbm_plugin.inference.checkpoint import weights_of, write_checkpoint
from udbm_plugin.inference.convert import convert

settings.register_profile("quick", max_examples=30, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")

# The tests' networks are tiny. One thread each lets several run side by side, and makes child processes match.
os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)


def pytest_collection_modifyitems(items):
    for item in items:
        if "cuda" in item.keywords and not torch.cuda.is_available():
            item.add_marker(pytest.mark.skip(reason="needs an NVIDIA GPU"))


@pytest.fixture(scope="session")
def model_file(tmp_path_factory):
    """The golden pair, converted."""
    path = tmp_path_factory.mktemp("model") / "model.safetensors"
    pipeline = convert(GOLDEN / "stage1.pt", GOLDEN / "model-600.pt")
    write_checkpoint(path, pipeline.spec, weights_of(pipeline))
    return path


@pytest.fixture(scope="session")
def data_root(tmp_path_factory):
    """Read-only sets `a` (5 pairs), `b` (3) and `one` (1)."""
    root = tmp_path_factory.mktemp("data")
    for seed, (name, count) in enumerate({"a": 5, "b": 3, "one": 1}.items()):
        write_pairs(root / name, count, seed)
    return root
