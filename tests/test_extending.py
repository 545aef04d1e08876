"""The examples of docs/extending.md, as they stand on that page."""

import importlib
import operator
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from support import (
    GOLDEN,
    REPO,
    assert_same,
    assert_same_run,
    command,
    differ,
    execute,
    free_port,
    load,
    load_state,
    log_of,
    part,
    save_options,
    score,
    scoring_options,
    train,
    train_options,
    wait_for,
    write_pairs,
)
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from udbm_plugin import Restorer, UdbmError
from udbm_plugin.cli import main
from udbm_plugin.config.description import describe_file
from udbm_plugin.config.loading import load_options
from udbm_plugin.data.images import read_image
from udbm_plugin.evaluation.scores import read_scores
from udbm_plugin.extensions import load_extensions
from udbm_plugin.networks.pipeline import build_pipeline

PAGE = (REPO / "docs/extending.md").read_text("utf-8")


@pytest.fixture(autouse=True)
def examples(tmp_path, monkeypatch, forget):
    for name, text in re.findall(r"```\w+\n# (\S+)\n(.*?)```", PAGE, re.S):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text, "utf-8")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("UDBM_IMPORTS", "mine, lab/archs.py,lab.models,lab/schedules.py")


def test_the_new_loss_trains_on_two_ranks_is_killed_resumes_and_is_scored(data_root, tmp_path, forget):
    options = train_options(data_root, model_type="FrequencyBridge")
    changes = ["train:global_batch=5", "datasets:train:batch_size_per_gpu=2", "train:total_iter=16"]
    changes += ["logger:use_tb_logger=true"]
    execute(command("train", tmp_path / "whole", options, *changes, ranks=2))
    run, job = tmp_path / "experiments/run", {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1"}
    arguments = command("train", tmp_path, options, *changes, "--launcher=pytorch")
    job["MASTER_PORT"] = str(free_port())
    ranks = [subprocess.Popen(arguments, env=os.environ | job | {"RANK": rank}) for rank in "01"]
    try:
        wait_for(run / "training_states/6.state", ranks[0])
    finally:
        for rank in ranks:
            rank.kill()
    assert [rank.wait() for rank in ranks] == [-signal.SIGKILL] * 2
    execute(command("train", tmp_path, options, *changes, "--auto_resume", ranks=2))
    assert_same_run(run, tmp_path / "whole/experiments/run", 16)
    assert_same(load(run), load(train(tmp_path / "one", options, *changes)), 2e-5)
    without = train(tmp_path / "without", train_options(data_root), *changes)
    assert (
        load(run)["params"]["denoiser.ending.weight"] - load(without)["params"]["denoiser.ending.weight"]
    ).norm() > 1e-3
    assert re.search(r"\[estimator].* l_pix [\d.]+, l_fft [\d.]+\n(?s:.*)\[bridge].* l_fft", log_of(run))
    assert "losses/bridge/l_fft" in EventAccumulator(str(run.parent / "tb_logger/run")).Reload().Tags()["scalars"]
    forget()
    scores = read_scores(score(tmp_path, scoring_options(data_root, run / "models/net_g_best.pth")) / "scores.json")
    assert scores.sets[1].mean("psnr") == pytest.approx(float(best_line(run)), abs=0.006)


def best_line(run):
    """The PSNR of the set `b` in the best validation."""
    iteration = load_state(run, 16)["best"]["iter"]
    return re.search(rf"at iteration {iteration}:\n.*\nb +3 +\S+ +(\S+)", log_of(run))[1]


CHANGES = {
    "SmoothUDBM": ("lab.archs", ["network_g={type: SmoothUDBM, width: 4, depth: 1}"]),
    "DirectBridge": ("lab.models", ["model_type=DirectBridge", "state_scale=0.5"]),
    "linear": ("lab.schedules", ["bridge:schedule={type: linear, noise: 2}"]),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_holds_wherever_the_checkpoint_is_used(data_root, tmp_path, forget, capsys, name):
    (module, changes), options = CHANGES[name], train_options(data_root)
    train(tmp_path, options, *changes, "train:total_iter=6")
    run = train(tmp_path, options, *changes, "--auto_resume", "val:save_img=true")
    assert_same_run(run, train(tmp_path / "unbroken", options, *changes))
    weights, photo = run / "models/net_g_latest.pth", data_root / "b/input/0.png"
    validated = read_image(run / "visualization/b/0_8.png")
    tested = score(tmp_path, scoring_options(data_root, weights), "val:save_img=true")
    assert (
        main(["export", str(weights), "-o", "model.safetensors"]) == main(["export", str(weights), "-o", "m.onnx"]) == 0
    )
    assert main(["restore", str(photo), "-m", "model.safetensors", "-o", "out", "--precision", "fp32"]) == 0
    for path in (tested / "visualization/b/0_scores.png", tmp_path / "out/0.png"):
        assert np.array_equal(read_image(path), validated)

    pipeline, image = Restorer.load(weights, "cpu").pipeline, torch.rand(1, 3, 20, 24)
    lq, noise = 2 * image - 1, torch.randn_like(image)
    with torch.no_grad():
        x = lq + (2 if name == "linear" else 1) * (1 + pipeline.estimator(lq).abs() / 2) * noise
        output = pipeline.denoiser(torch.cat([x / 2 if name == "DirectBridge" else x, lq], 1), torch.zeros(1))
    expected = ((output if name == "DirectBridge" else lq - output) / 2 + 0.5).clamp(0, 1)
    exported = onnxruntime.InferenceSession("m.onnx").run(None, {"image": image.numpy(), "noise": noise.numpy()})[0]
    for result in (
        torch.from_numpy(exported),
        Restorer.load(weights, "cpu", "fp32")(image, noise=noise, equalize=False),
    ):
        torch.testing.assert_close(result, expected, rtol=0, atol=1e-5)

    forget()
    assert main(["restore", str(photo), "-m", "model.safetensors", "-o", "without"]) == 1
    assert f"needs {name} from the module {module}. Name each module" in capsys.readouterr().err


def test_a_subclasss_keys_are_checked_like_ours(data_root, tmp_path):
    path = save_options(tmp_path, train_options(data_root, model_type="DirectBridge"))
    with pytest.raises(
        UdbmError, match=r"(?s)state_scal: unknown key. Did you mean 'state_scale'.*more than total_iter"
    ):
        load_options(path, ["state_scal=2", "train:estimator_iter=99"])
    with pytest.raises(UdbmError, match="state_scale: unknown key"):
        load_options(path, ["state_scale=2", "model_type=FrequencyBridge"])


def test_the_options_without_code_train_and_resume(tmp_path):
    write_pairs(tmp_path / "train", 3)
    write_pairs(tmp_path / "val", 1)
    shrink = [f"data_root={tmp_path}", "name=run", "train:estimator_iter=2", "datasets:train:gt_size=16"]
    shrink += ["datasets:train:num_worker_per_gpu=0", "logger:save_checkpoint_freq=1", "logger:print_freq=1"]
    shrink += ["train:total_iter=5", "logger:keep_checkpoints=9"]
    run = train(tmp_path, tmp_path / "tuned.yml", *shrink)
    first, last = load(run, 2)["params"], load(run)["params"]
    assert not differ(part(first, "denoiser.encoders"), last) and differ(part(first, "denoiser.decoders"), last)
    assert re.search(r"\[estimator].* l_mse [\d.e-]+\n(?s:.*)\[bridge].* l_mse .* l_tv", log_of(run))
    for iteration in (1, 3):
        state = f"path:resume_state={run}/training_states/{iteration}.state"
        assert_same(load(train(tmp_path / str(iteration), tmp_path / "tuned.yml", *shrink, state)), load(run))


def test_the_foreign_archs_build_and_restore():
    spec = describe_file(Path("foreign.yml"), [])
    assert Restorer(build_pipeline(spec), "cpu")(torch.rand(3, 9, 9)).isfinite().all()


@pytest.mark.parametrize("given", [False, True])
def test_the_script_gives_the_weights_of_train_py(data_root, tmp_path, given):
    options = train_options(data_root, model_type="DirectBridge")
    options["path"] = {"pretrain_network_u": str(GOLDEN / "format_1/models/net_g_6.pth")} if given else {}
    options["datasets"]["val_b"]["equalize"] = "as_trained"
    assert "'l_pix': " in execute([sys.executable, "loop.py", save_options(tmp_path, options)])
    assert_same(load(tmp_path / "experiments/run"), load(train(tmp_path / "usual", options)))


def test_an_installed_package_needs_no_variable(data_root, tmp_path, forget):
    forget()
    (info := tmp_path / "mine-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: mine\nVersion: 1\n")
    group, entry = re.search(r'entry-points\."(.*)"]\n(.*)', PAGE).groups()
    (info / "entry_points.txt").write_text(f"[{group}]\n{entry.replace(chr(34), '')}\n")
    sys.path.append(str(tmp_path))
    assert "l_fft" in log_of(train(tmp_path, train_options(data_root, model_type="FrequencyBridge")))


def test_a_file_runs_once_under_either_name_and_a_wrong_entry_is_explained(tmp_path, monkeypatch):
    (tmp_path / "lab/both.py").write_text("from lab.blocks import Block\nimport blocks\nassert blocks.Block is Block")
    (tmp_path / "lab/blocks.py").write_text("class Block: pass")
    monkeypatch.setenv("UDBM_IMPORTS", "lab/blocks.py,lab/both.py")
    load_extensions()
    assert sys.modules["both"] is sys.modules["lab.both"]
    (tmp_path / "json.py").touch()
    for entry, message in {"lab/gone.py": "does not exist", "gone.x": "no such module", "json.py": "Rename"}.items():
        monkeypatch.setenv("UDBM_IMPORTS", entry)
        for _ in range(2):
            with pytest.raises(UdbmError, match=message):
                load_extensions()


def test_the_table_from_the_paper_names_code_that_exists():
    places = re.findall(r"`([\w/]+)\.py`: ((?:`[\w.]+`(?:, )?)+)", PAGE)
    assert len(places) > 10
    for file, names in places:
        module = importlib.import_module(f"udbm_plugin.{file.replace('/', '.')}")
        assert all(callable(operator.attrgetter(name)(module)) for name in re.findall(r"[\w.]+", names))


def test_a_subclasss_key_cannot_fall_back_to_its_default_unseen(data_root, tmp_path):
    options = train_options(data_root, model_type="DirectBridge")
    weights = train(tmp_path, options, "state_scale=2") / "models/net_g_latest.pth"
    with pytest.raises(UdbmError, match=r"has state_scale 2\.0, not the default"):
        train(tmp_path / "tuned", options, f"path:pretrain_network_g={weights}")
