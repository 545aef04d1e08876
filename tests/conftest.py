import os
import sys

import pytest
import torch
from hypothesis import settings
from support import GOLDEN, write_pairs

from udbm_plugin import extensions
from udbm_plugin.bridge.schedules import SCHEDULES
from udbm_plugin.networks.checkpoint import weights_of, write_checkpoint
from udbm_plugin.networks.convert import convert

settings.register_profile("quick", max_examples=30, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")

# The tests' networks are tiny. One thread each lets several run side by side, and makes child processes match.
os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)


# These files take minutes. They go first, so that the workers finish together.
SLOW = {f"test_{name}" for name in ("extending", "ownership", "compiling", "fake_card", "resuming", "distributed")}


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.path.stem not in SLOW)
    for item in items:
        if item.get_closest_marker("cuda") and not torch.cuda.is_available():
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


@pytest.fixture
def forget(tmp_path, monkeypatch):
    """A function that unloads what the test has registered or imported from its folder. It also runs afterwards."""
    from basicsr.utils import registry

    tables = [SCHEDULES, *(known._obj_map for name, known in vars(registry).items() if name.endswith("_REGISTRY"))]
    before = [dict(table) for table in tables]
    monkeypatch.setattr(sys, "path", list(sys.path))

    def forget():
        monkeypatch.delenv("UDBM_IMPORTS", raising=False)
        extensions._loaded.clear()
        for table, entries in zip(tables, before, strict=True):
            table.clear()
            table.update(entries)
        for name, module in list(sys.modules.items()):
            if str(tmp_path) in repr(getattr(module, "__dict__", {}).get("__spec__")):
                del sys.modules[name]

    yield forget
    forget()
