import os
import resource
import shutil
import signal
import subprocess
import time

import pytest
from support import (
    FAST,
    assert_same,
    assert_same_run,
    command,
    execute,
    load,
    load_state,
    log_of,
    train,
    train_options,
    wait_for,
)

from udbm_plugin import UdbmError
from udbm_plugin.evaluation.validator import Validator
from udbm_plugin.models import RestorationModel
from udbm_plugin.training.states import RunFolder

SCHEDULE = ["train:scheduler={type: MultiStepLR, milestones: [1, 3]}", "train:warmup_iter=2"]


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory, data_root):
    return train(tmp_path_factory.mktemp("unbroken"), train_options(data_root), *SCHEDULE)


@pytest.fixture
def copied(unbroken, tmp_path):
    return shutil.copytree(unbroken, tmp_path / "experiments/run")


class Killed(BaseException):
    pass


@pytest.mark.parametrize(
    ("owner", "name", "calls"),
    [
        (RestorationModel, "optimize_parameters", 1),
        (RestorationModel, "optimize_parameters", 3),
        (RestorationModel, "optimize_parameters", 4),
        (RestorationModel, "optimize_parameters", 7),
        (RunFolder, "write_state", 2),  # between the boundary's weights and its state
        (RunFolder, "write_state", 5),  # after a new best, before the state knows of it
        (Validator, "score", 3),
        (Validator, "score", 7),
    ],
)
def test_a_run_that_dies_anywhere_resumes_bit_for_bit(unbroken, data_root, tmp_path, monkeypatch, owner, name, calls):
    original, remaining = getattr(owner, name), iter(range(calls))

    def dying(*arguments):
        if next(remaining, None) is None:
            raise Killed
        return original(*arguments)

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(owner, name, dying)
        train(tmp_path, train_options(data_root), *SCHEDULE)
    resumed = train(
        tmp_path, train_options(data_root), *SCHEDULE, "--auto_resume", "datasets:train:num_worker_per_gpu=1"
    )
    assert_same_run(resumed, unbroken)


def test_muon_resumes_bit_for_bit_and_cannot_be_swapped_in_a_stage(data_root, tmp_path):
    options = train_options(data_root)
    whole = train(tmp_path / "whole", options, *FAST)
    train(tmp_path, options, *FAST, "train:total_iter=6")
    with pytest.raises(UdbmError, match="cannot change from Adam and Muon to Adam"):
        train(tmp_path, options, "--auto_resume")
    assert_same_run(train(tmp_path, options, *FAST, "--auto_resume"), whole)


def test_real_signals_save_first_and_sigkill_loses_nothing(data_root, tmp_path):
    longer = ["train:total_iter=120", "train:estimator_iter=40", "val:val_freq=10", "logger:save_checkpoint_freq=10"]
    options, run = train_options(data_root), tmp_path / "experiments/run"
    arguments = command("train", tmp_path, options, *longer, "--auto_resume", "datasets:train:num_worker_per_gpu=2")
    for number, after in ((signal.SIGINT, 10), (signal.SIGKILL, 40), (signal.SIGTERM, 70)):
        (cwd := tmp_path / f"from {number}").mkdir()
        with subprocess.Popen(arguments, cwd=cwd, stderr=subprocess.DEVNULL, start_new_session=True) as process:
            wait_for(run / f"training_states/{after}.state", process)
            time.sleep(0.05)
            os.killpg(process.pid, number)  # the workers get it too
            assert process.wait(60) == (-9 if number == signal.SIGKILL else 128 + number)
        if number != signal.SIGKILL:
            assert f"Stopped after saving iteration {RunFolder(run).iterations()[-1]}." in log_of(run)
    execute(arguments)
    assert_same_run(run, train(tmp_path / "unbroken", options, *longer), 120)


@pytest.mark.parametrize("victim", ["training_states/8.state", "models/net_g_8.pth"])
@pytest.mark.parametrize("damage", ["truncated", "flipped"])
def test_a_damaged_checkpoint_falls_back_and_says_so(unbroken, copied, data_root, tmp_path, victim, damage):
    data = bytearray((copied / victim).read_bytes())
    middle = len(data) // 2
    data[middle : middle + 400] = bytes(value ^ 1 for value in data[middle : middle + 400])
    (copied / victim).write_bytes(data[:middle] if damage == "truncated" else data)
    (copied / "models/net_g_latest.pth").unlink()
    train(tmp_path, train_options(data_root), *SCHEDULE, "--auto_resume")
    assert f"{victim} is damaged. Falling back" in log_of(copied)
    assert_same_run(copied, unbroken)


def test_a_run_whose_checkpoints_are_all_damaged_is_not_restarted(copied, data_root, tmp_path):
    for path in copied.glob("training_states/*"):
        path.write_bytes(b"")
    with pytest.raises(UdbmError, match="Every checkpoint"):
        train(tmp_path, train_options(data_root), "--auto_resume")


def test_a_full_disk_stops_the_run_and_spares_earlier_checkpoints(copied, data_root, tmp_path):
    before = {path: path.read_bytes() for path in copied.glob("[mt]*/*")}
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, limits[1]))
    try:
        with pytest.raises(UdbmError, match=r"Cannot write .*net_g_10\.pth.*Free some space"):
            train(
                tmp_path, train_options(data_root), "--auto_resume", "train:total_iter=12", "logger:keep_checkpoints=1"
            )
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert {path: path.read_bytes() for path in copied.glob("[mt]*/*")} == before


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (["path:resume_state={run}/models/net_g_4.pth"], "holds weights, not a training state"),
        (["--auto_resume", "train:global_batch=8"], "global batch of 4"),
        (["--auto_resume", "train:estimator_iter=6"], "began after iteration 4"),
        (["--auto_resume", "train:optim_g:type=RAdam"], "cannot change from Adam to RAdam"),
        (["--auto_resume", "train:optim_g:amsgrad=true"], "cannot change within a stage"),
        (["--auto_resume", "train:parts:denoiser.intro:frozen=true"], "cannot change within a stage"),
        (["--auto_resume", "bridge:schedule:lambda_b=5"], "was trained with schedule"),
    ],
)
def test_a_resume_that_would_be_another_run_is_refused(copied, data_root, tmp_path, changes, message):
    with pytest.raises(UdbmError, match=message):
        train(tmp_path, train_options(data_root), *(change.format(run=copied) for change in changes))


def test_a_state_of_another_run_branches_into_a_new_folder(unbroken, data_root, tmp_path):
    state = f"path:resume_state={unbroken}/training_states/6.state"
    assert_same(load(train(tmp_path, train_options(data_root), *SCHEDULE, state, "manual_seed=~")), load(unbroken))


def test_after_a_rollback_auto_resume_does_not_return_to_the_abandoned_run(copied, data_root, tmp_path):
    train(
        tmp_path, train_options(data_root), f"path:resume_state={copied}/training_states/4.state", "train:total_iter=5"
    )
    assert RunFolder(copied).iterations() == [2, 4, 5] and len(list(copied.glob("superseded_*/*/*"))) == 6


def test_a_fresh_start_keeps_the_weights_that_it_starts_from(copied, data_root, tmp_path):
    weights = copied / "models/net_g_best.pth"
    before = weights.read_bytes()
    train(
        tmp_path,
        train_options(data_root),
        f"path:pretrain_network_u={weights}",
        "datasets:val_b=~",
        "datasets:val_one=~",
    )
    (archive,) = tmp_path.glob("experiments/run_archived_*")
    assert weights.read_bytes() == (archive / "models/net_g_best.pth").read_bytes() == before


def test_only_the_newest_and_the_best_checkpoints_are_kept(data_root, tmp_path):
    run = train(tmp_path, train_options(data_root), "logger:keep_checkpoints=1", "val:metrics:psnr:better=lower")
    assert {path.stem for path in run.glob("[mt]*/*")} == {"8", "net_g_8", "net_g_best", "net_g_latest"}
    assert load_state(run)["best"]["iter"] == 6  # the worse of the two, as asked
