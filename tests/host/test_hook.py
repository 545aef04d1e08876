"""How the installed plugin meets BasicSR, each in a new process."""

import shutil
import subprocess
import sys
import zipfile
from importlib.util import find_spec
from pathlib import Path

from support import (
    REPO,
    RIDNET,
    assert_same,
    execute,
    load,
    load_state,
    save_options,
    stock_options,
    train,
    train_options,
)

from udbm_plugin.packages import INSTALL_BASICSR


def python(script, **keywords):
    return execute([sys.executable, "-c", script], **keywords)


def test_other_programs_load_nothing_and_one_variable_turns_the_hook_off():
    script = "import sys; print([m for m in sys.modules if m[:4] in ('udbm', 'torc')], 'udbm' in str(sys.meta_path[0]))"
    assert python(script).strip() == "['udbm_plugin', 'udbm_plugin.hook'] True"
    assert python(script, UDBM_PLUGIN_DISABLE="1").strip().endswith("False")


def test_our_names_are_registered_and_yield_to_other_peoples():
    script = """
import importlib.util, sys
importlib.util.find_spec("basicsr")
from udbm_plugin.models import RelaxedBridgeModel
from basicsr.utils.registry import *
from udbm_plugin.networks.building import find_arch
assert MODEL_REGISTRY.get("RelaxedBridgeModel") is RelaxedBridgeModel and "AiODataset" in DATASET_REGISTRY
assert all(name in ARCH_REGISTRY for name in ("UDBMArch", "UncertaintyArch", "NAFNet", "Restormer"))
assert "torchvision.transforms.functional_tensor" not in sys.modules
@ARCH_REGISTRY.register()
class NAFNet: pass
assert find_arch("NAFNet") is NAFNet
ARCH_REGISTRY.register(NAFNet)
"""
    assert "'NAFNet' was already registered" in python(script, cwd=REPO, status=1)


def test_basicsr_imports_on_a_scipy_without_ndimage_filters():
    script = """
import importlib.machinery as machinery, sys, scipy.ndimage
old, find = "scipy.ndimage.filters", machinery.PathFinder.find_spec
sys.modules.pop(old, None), vars(scipy.ndimage).pop("filters", None)
machinery.PathFinder.find_spec = lambda name, *rest: None if name == old else find(name, *rest)
from basicsr.metrics import niqe
print(niqe.convolve is scipy.ndimage.convolve, old in sys.modules)
"""
    assert python(script).strip().endswith("True False")


def test_a_missing_basicsr_is_named_with_its_command(tmp_path):
    # -S hides every installed package. The checkout stays, with its folder of launchers.
    start = [sys.executable, "-S", "-c"]
    hook = f"import sys; sys.path.append({str(REPO)!r}); import udbm_plugin.hook as h; h.install()\n"
    script = """
from udbm_plugin import UdbmError
import importlib.util
del sys.path[-1]
print(importlib.util.find_spec("basicsr"))
try: import basicsr
except ModuleNotFoundError as error: print(error.name, isinstance(error, UdbmError))
"""
    assert execute([*start, hook + script], tmp_path).split() == ["None", "basicsr", "True"]
    assert INSTALL_BASICSR in execute([*start, hook + "import basicsr.utils"], tmp_path, status=1)
    (tmp_path / "basicsr").mkdir()
    (tmp_path / "basicsr/fork.py").write_text("print('a fork without __init__.py')")
    assert "a fork" in execute([*start, hook + "import basicsr.fork"], tmp_path)


def test_a_fork_named_basicsr_is_left_alone(tmp_path):
    (tmp_path / "basicsr").mkdir()
    (tmp_path / "basicsr/__init__.py").touch()
    assert python("import basicsr, sys; print('torch' in sys.modules)", cwd=tmp_path).strip() == "False"


def test_a_basicsr_checkout_runs_us_and_keeps_its_own_restormer(data_root, tmp_path):
    checkout = tmp_path / "BasicSR"
    shutil.copytree(Path(find_spec("basicsr").origin).parent, checkout / "basicsr")
    (checkout / "basicsr/archs/own_arch.py").write_text(
        "from basicsr.utils.registry import ARCH_REGISTRY\nfrom torch import nn\n"
        "@ARCH_REGISTRY.register()\nclass Restormer(nn.Conv2d):\n    def __init__(self): super().__init__(3, 3, 1)\n"
    )
    (checkout / "basicsr/models/own_model.py").write_text(
        "from basicsr.utils.registry import MODEL_REGISTRY\nfrom udbm_plugin.models import RelaxedBridgeModel\n"
        "@MODEL_REGISTRY.register()\nclass Mine(RelaxedBridgeModel): pass\n"
    )
    python("from udbm_plugin.models.restoration_model import RestorationModel", cwd=checkout)
    options = save_options(tmp_path, train_options(data_root, model_type="Mine", network_u={"type": "Restormer"}))
    output = execute([sys.executable, "basicsr/train.py", "-opt", options], checkout, PYTHONPATH=str(checkout))
    assert "estimator 12," in output and load_state(checkout / "experiments/run")["iter"] == 8


def test_as_a_module_it_works_in_the_current_folder_and_errors_are_plain(data_root, tmp_path):
    arguments = [sys.executable, "-m", "basicsr.train", "-opt", save_options(tmp_path, train_options(data_root))]
    execute(arguments, tmp_path)
    assert load_state(tmp_path / "experiments/run")["iter"] == 8
    output = execute([*arguments, "--force_yml", "data_root=nowhere"], tmp_path, status=1)
    assert "nowhere/a/input does not exist" in output and "Traceback" not in output


def test_a_run_that_names_nothing_of_ours_gets_basicsrs_own_pipeline(data_root, tmp_path):
    train(tmp_path / "ours", train_options(data_root), "train:total_iter=4")
    options = stock_options(data_root, RIDNET)
    roots = {"dataroot_lq": str(data_root / "a/input"), "dataroot_gt": str(data_root / "a/target")}
    stock = {
        "name": "a",
        "type": "PairedImageDataset",
        "io_backend": {"type": "disk"},
        "use_hflip": True,
        "use_rot": True,
    }
    options["datasets"] = {"train": options["datasets"]["train"] | stock | roots}
    del options["val"]
    run = train(tmp_path / "stock", options | {"path": {"extra": str(tmp_path / "extra")}})
    assert (tmp_path / "extra").is_dir() and "GENERATE TIME" in (run / "options.yml").read_text()


def test_a_foreign_file_is_not_taken_for_ours(tmp_path, monkeypatch):
    from basicsr.utils.registry import MODEL_REGISTRY

    from udbm_plugin.config.reading import names_ours
    from udbm_plugin.host.patches import our_names

    (path := tmp_path / "theirs.yml").write_text("base: &shared {scale: 1}\nmodel_type: RestorationModel\n")
    assert names_ours(path, [], our_names())
    monkeypatch.setitem(MODEL_REGISTRY._obj_map, "RestorationModel", Path)
    assert not names_ours(path, [], our_names())


def test_the_wheel_carries_the_hook_and_the_options(tmp_path):
    source = shutil.copytree(
        REPO,
        tmp_path / "source",
        ignore=shutil.ignore_patterns(".*", "tests", "datasets", "experiments", "results", "udbm_demo", "build"),
    )
    pip = [
        sys.executable,
        "-m",
        "pip",
        "wheel",
        "--no-deps",
        "--no-build-isolation",
        "--no-index",
        "-w",
        tmp_path,
        source,
    ]
    subprocess.run(pip, check=True, capture_output=True)
    names = zipfile.ZipFile(next(tmp_path.glob("*.whl"))).namelist()
    assert {"udbm_plugin.pth", "udbm_plugin/options/udbm_aio_L.yml", "udbm_plugin/options/parts/recipe.yml"} <= set(
        names
    )
    assert not [name for name in names if name.startswith("basicsr")]


def test_a_script_that_no_longer_calls_a_patched_function_is_refused(data_root, tmp_path):
    source = Path(find_spec("basicsr").origin).with_name("train.py").read_text()
    (tmp_path / "train.py").write_text(source.replace("load_resume_state", "find_state"))
    options = save_options(tmp_path, train_options(data_root, path={"experiments_root": str(tmp_path / "runs")}))
    output = execute([sys.executable, "train.py", "-opt", options], tmp_path, status=1)
    assert "does not use load_resume_state" in output and not (tmp_path / "runs").exists()


def test_the_patches_do_not_depend_on_the_order_of_the_scripts_calls(data_root, tmp_path):
    source = Path(find_spec("basicsr").origin).with_name("train.py").read_text()
    first = "    opt['root_path'] = root_path\n"
    moved = ["    model = build_model(opt)\n", "    result = create_train_val_dataloader(opt, logger)\n"]
    for line in moved:
        assert line in source
        source = source.replace(line, "").replace(first, first + line.replace("logger", "None"))
    (tmp_path / "copy").mkdir()
    (tmp_path / "copy/train.py").write_text(source)
    options = train_options(data_root)
    train(tmp_path, options, "train:total_iter=6")
    execute([sys.executable, tmp_path / "copy/train.py", "-opt", tmp_path / "options.yml", "--auto_resume"])
    assert_same(load(tmp_path / "experiments/run"), load(train(tmp_path / "usual", options)))
