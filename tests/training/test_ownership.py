"""A run's folder has one owner and one history."""

import json
import re
import resource
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import psutil
import pytest
import torch
from support import (
    GOLDEN,
    assert_same,
    assert_same_run,
    command,
    execute,
    load,
    load_state,
    log_of,
    model_for,
    train,
    train_options,
    wait_for,
    write_pairs,
)
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from udbm_plugin import Restorer, UdbmError, locks
from udbm_plugin.evaluation.ranking import compare
from udbm_plugin.models import RestorationModel
from udbm_plugin.training import board, keeper
from udbm_plugin.training.states import RunFolder

ENDLESS = ["train:total_iter=99999", "logger:save_checkpoint_freq=99999", "val:val_freq=99999", "train:compile=false"]


@pytest.fixture(scope="module")
def finished(tmp_path_factory, data_root):
    return train(tmp_path_factory.mktemp("finished"), train_options(data_root))


@pytest.fixture
def run(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "experiments/run")


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.suffix != ".log"}


@contextmanager
def running(root, options, *changes, ranks=0):
    """A job that is some steps into its second stage."""
    arguments = command("train", root, options, *ENDLESS, *changes, ranks=ranks)
    with subprocess.Popen(arguments, stderr=subprocess.DEVNULL, start_new_session=True) as job:
        try:
            wait_for(root / "experiments/run/training_states/4.state", job)
            while "iter 8/" not in log_of(root / "experiments/run"):
                assert job.poll() is None
                time.sleep(0.02)
            yield job
        finally:
            if job.poll() is None:
                for process in (*psutil.Process(job.pid).children(recursive=True), job):
                    process.kill()


def assert_saved_its_last_step(run):
    last = RunFolder(run).iterations()[-1]
    assert last >= 8 and f"Stopped after saving iteration {last}." in log_of(run)
    return last


def test_a_second_job_is_refused_on_all_ranks_and_a_killed_one_leaves_no_lock(finished, data_root, tmp_path):
    options, run = train_options(data_root), tmp_path / "experiments/run"
    with running(tmp_path, options, "datasets:train:num_worker_per_gpu=1") as job:
        with pytest.raises(UdbmError, match=f"in use by process {job.pid} on"):
            train(tmp_path, options, "--auto_resume")
        assert execute(command("train", tmp_path, options, ranks=2), status=1).count(f"process {job.pid} on") == 2
        job.kill()  # its worker lives on for a while
        job.wait()
        assert_same(load(train(tmp_path, options, "--auto_resume")), load(finished))
    assert [path.name for path in run.parent.iterdir()] == ["run"]


def test_a_lock_from_another_machine_is_taken_over_once_it_is_silent(tmp_path, monkeypatch, capsys):
    script = (
        "import pathlib, socket, sys; socket.gethostname = lambda: 'node7'; from udbm_plugin import locks\n"
        "locks.LEASE, folder = 4, pathlib.Path(sys.argv[1]); locks.claim(folder); print(flush=True); input()\n"
        "import time; time.sleep(1.5); locks.claim(folder)"
    )
    monkeypatch.setattr(locks, "LEASE", 4)
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", script, tmp_path / "run"], text=True, **pipes) as other:
        other.stdout.readline()
        with pytest.raises(UdbmError, match="on node7"):
            locks.claim(tmp_path / "run")
        other.send_signal(signal.SIGSTOP)
        with locks.claimed(tmp_path / "run"):
            other.send_signal(signal.SIGCONT)
            assert "Another job took" in other.communicate("\n")[1]
            assert (tmp_path / ".run.lock").exists() and "node7, which is silent" in capsys.readouterr().err


def test_a_script_that_saves_archives_the_earlier_run(run, data_root, tmp_path):
    before = load(run)
    model_for(tmp_path / "experiments", train_options(data_root)).save(0, -1)
    locks.release(run)
    assert_same(load(next(tmp_path.glob("experiments/run_archived_*"))), before)


def test_resuming_a_finished_run_with_other_options_rewrites_nothing(run, data_root, tmp_path):
    (run / "models/net_g_latest.pth").unlink()
    before = files_in(run)
    changes = ["--auto_resume", "datasets:train:gt_size=24", "datasets:train:tasks:rain:dataroot_gt=a/target"]
    train(tmp_path, train_options(data_root), *changes)
    assert files_in(run) == before | {run / "models/net_g_latest.pth": before[run / "models/net_g_8.pth"]}
    assert "no effect: datasets.train.gt_size: 16 → 24" in log_of(run)


@pytest.mark.parametrize(
    "change", ["datasets:train:tasks:real:equalize=false", "network_g:zero_init=true", "network_u:zero_init=true"]
)
def test_a_change_that_the_checkpoint_would_lie_about_is_refused(run, data_root, tmp_path, change):
    before = files_in(run)
    with pytest.raises(UdbmError, match=r"was trained with .* start a new run"):
        train(tmp_path, train_options(data_root), "--auto_resume", "train:total_iter=10", change)
    assert files_in(run) == before


def test_other_changes_are_logged_and_recorded_but_moving_the_data_is_none(run, data_root, tmp_path):
    moved, options = shutil.copytree(data_root, tmp_path / "moved"), (run / "options.yml").read_text()
    write_pairs(moved / "b", 3, seed=9)
    changes = ["train:total_iter=10", "manual_seed=2", "datasets:train:tasks:real:ratio=1", "datasets:train:gt_size=24"]
    changes += ["train:pixel_opt={type: MSELoss}"]
    train(tmp_path, train_options(moved), "--auto_resume", "datasets:train:cache_mb=5", *changes)
    first, second = json.loads((run / "history.json").read_text("utf-8"))["stretches"]
    assert (first["after_iteration"], first["changes"], second["after_iteration"]) == (0, [], 8)
    assert {change.partition(":")[0] for change in second["changes"]} == {
        "images of rain",
        "train.pixel_opt.type",
        *(change.partition("=")[0].replace(":", ".") for change in changes[:4]),
    }
    assert all(f"Changed after iteration 8: {change}" in log_of(run) for change in second["changes"])
    assert (run / "options.until_8.yml").read_text() == options and str(tmp_path) not in (
        run / "history.json"
    ).read_text("utf-8")
    assert [Restorer.load(RunFolder(run).weights(label)).spec.crop for label in (8, "latest")] == [16, 24]


@pytest.mark.parametrize(
    "changes", [["train:total_iter=9"], ["train:total_iter=40"], ["train:total_iter=40", "val:val_freq=1"]], ids=str
)
def test_a_diverged_run_fails_and_keeps_its_sound_checkpoints(run, data_root, tmp_path, changes):
    before = files_in(run / "models")
    with pytest.raises(UdbmError, match=r"diverged by iteration .* checkpoint of iteration 8"):
        train(
            tmp_path,
            train_options(data_root),
            "--auto_resume",
            "train:optim_g:lr=2e3",
            "logger:keep_checkpoints=1",
            *changes,
        )
    assert files_in(run / "models") == before


def test_a_stage_whose_every_step_was_skipped_fails(data_root, tmp_path):
    with pytest.raises(UdbmError, match="not finite in 4 steps"):
        train(tmp_path, train_options(data_root), "train:pixel_opt={type: L1Loss, loss_weight: .inf}")


def test_a_rollback_sets_the_abandoned_best_and_latest_aside(run, data_root, tmp_path):
    state = f"path:resume_state={run}/training_states/4.state"
    abandoned = [load(run, label) for label in ("best", "latest")]
    train(tmp_path, train_options(data_root), state, "train:optim_g:lr=1e-5")
    assert_same([load(next(run.glob("superseded_*")), label) for label in ("best", "latest")], abandoned)


def test_a_state_beside_other_weights_is_not_resumed(run, finished, data_root, tmp_path):
    shutil.copy(run / "models/net_g_6.pth", run / "models/net_g_8.pth")
    assert_same_run(train(tmp_path, train_options(data_root), "--auto_resume"), finished)
    assert "is not the file that 8.state was saved with" in log_of(run)


@pytest.mark.parametrize("ranks", [0, 2])
def test_losing_the_data_saves_first(data_root, tmp_path, ranks):
    data = shutil.copytree(data_root, tmp_path / "data")
    with running(tmp_path, train_options(data), ranks=ranks) as job:
        (data / "b").rename(data / "gone")  # only the second rank has this task
        assert job.wait(60) == 1
    assert_saved_its_last_step(tmp_path / "experiments/run")


def test_a_killed_worker_is_named_after_a_save(data_root, tmp_path):
    with running(tmp_path, train_options(data_root), "datasets:train:num_worker_per_gpu=1") as job:
        psutil.Process(job.pid).children()[-1].kill()
        assert job.wait(60) == 1
    assert_saved_its_last_step(tmp_path / "experiments/run")
    assert "loader worker ended with status -9" in log_of(tmp_path / "experiments/run")


@pytest.mark.parametrize(("ranks", "number"), [(2, signal.SIGHUP), (0, signal.SIGUSR1)])
def test_a_hang_up_or_a_schedulers_warning_saves(data_root, tmp_path, ranks, number):
    with running(tmp_path, train_options(data_root), ranks=ranks) as job:
        job.send_signal(number)
        assert job.wait(60) != 0
    assert_saved_its_last_step(tmp_path / "experiments/run")


def test_an_error_in_a_step_saves_the_step_before(finished, data_root, tmp_path):
    (tmp_path / "faulty.py").write_text(
        "from udbm_plugin.models import RelaxedBridgeModel as Model\nlosses = Model.compute_losses\n"
        "Model.compute_losses = lambda self: losses(self) if self.iteration < 8 else 1 / 0\n"
    )
    arguments = command("train", tmp_path, train_options(data_root))
    output = execute(arguments, status=1, UDBM_IMPORTS=str(tmp_path / "faulty.py"))
    assert "ZeroDivisionError" in output and "Stopped after saving iteration 7." in output
    assert_same_run(train(tmp_path, train_options(data_root), "--auto_resume"), finished)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_a_full_disk_between_saves_ends_neither_the_run_nor_its_curves(data_root, tmp_path, monkeypatch):
    step, limits = RestorationModel.optimize_parameters, resource.getrlimit(resource.RLIMIT_FSIZE)

    def on_a_full_disk(self, iteration):
        resource.setrlimit(resource.RLIMIT_FSIZE, (1, limits[1]) if 6 <= iteration < 14 else limits)
        time.sleep(0.05)  # TensorBoard writes in a thread
        step(self, iteration)

    monkeypatch.setattr(RestorationModel, "optimize_parameters", on_a_full_disk)
    monkeypatch.setattr(board, "_PAUSE", 0)
    monkeypatch.setattr("logging.raiseExceptions", False)
    changes = ["logger:use_tb_logger=true", "logger:save_checkpoint_freq=99", "train:total_iter=20", "val:val_freq=99"]
    try:
        run = train(tmp_path, train_options(data_root), *changes)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert load_state(run, 20)["iter"] == 20
    steps = [event.step for event in EventAccumulator(str(tmp_path / "tb_logger/run")).Reload().Scalars("run/lr")]
    assert steps[0] == 2 and steps[-1] == 20 and 8 not in steps


def validation(scores, lost=0, **more):
    images = {json.dumps(["task", "set", name]): float(score) for name, score in scores.items()}
    return {"protocol": "psnr", "images": images, "lost": lost, "lower_is_better": False, **more}


@pytest.mark.parametrize(
    ("new", "verdict"),
    [
        (validation({"same": "inf", "a": 21, "b": 30, "c": 40}), "better"),
        (validation({"same": 99, "a": 21, "b": 30, "c": 40}), "better"),
        (validation({"same": "inf", "a": 19, "b": 30, "c": 40}), "worse"),
        (validation({"b": 29, "c": 39}, lost=2), "worse"),  # its mean is higher only for the loss of a hard image
        (validation({"a": 21, "b": 31}, lost=2), "better"),
        (validation({"c": 50}, lost=3), "worse"),
        (validation({"x": 1, "y": 1}), "incomparable"),
        (validation({"same": "inf", "a": 25, "b": 35, "c": 45}, protocol="rgb"), "incomparable"),
    ],
)
def test_the_best_is_chosen_on_shared_images_with_finite_scores(new, verdict):
    assert compare(new, validation({"same": "inf", "a": 20, "b": 30, "c": 40})) == verdict


def test_another_validation_set_starts_a_new_best_and_keeps_the_old(run, data_root, tmp_path):
    data, best = shutil.copytree(data_root, tmp_path / "data"), load_state(run)["best"]["iter"]
    write_pairs(data / "b", 3, seed=5)
    train(tmp_path, train_options(data), "--auto_resume", "train:total_iter=10")
    assert_same([load(run, f"best_at_{best}"), load(run, "best")], [load(run, best), load(run, 10)])


def test_a_collapsed_run_prunes_nothing_and_fails_even_when_resumed(run, data_root, tmp_path):
    before = files_in(run / "models")
    changes = ["--auto_resume", "train:total_iter=16", "train:optim_g:lr=0.1", "logger:keep_checkpoints=2"]
    for _ in range(2):
        with pytest.raises(UdbmError, match="ended collapsed"):
            train(tmp_path, train_options(data_root), *changes)
    first = int(re.search(r"collapsed at iteration (\d+)", log_of(run))[1])
    assert set(range(first - 4, 17, 2)) <= set(RunFolder(run).iterations())
    assert before[run / "models/net_g_latest.pth"] == (run / "models/net_g_latest.pth").read_bytes()


@pytest.mark.parametrize(("wrong", "collapsed"), [(4, False), (5, True)])
def test_only_most_samples_going_wrong_is_a_collapse(data_root, tmp_path, wrong, collapsed):
    model = model_for(tmp_path, train_options(data_root), "network_g:zero_init=true")
    health, images = model.keeper.health, torch.full((8, 3, 16, 16), 0.1)
    health.start(model.pipeline, images, images)
    health.record["gt"][:wrong] += 0.8
    health.check([model.pipeline], 2, 0, regular=True)
    assert health.collapsed == collapsed


def test_the_best_survives_a_rollback_and_the_saved_options(run, tmp_path, monkeypatch):
    state = f"path:resume_state={run}/training_states/6.state"
    assert load_state(run)["best"]["iter"] == 8
    monkeypatch.setattr(keeper, "compare", lambda new, old: compare(new, old).replace("better", "worse"))
    train(tmp_path, run / "options.yml", state, "train:optim_g:lr=0.05", "train:total_iter=7")
    assert load_state(run, 7)["best"]["iter"] == 6 and "have changed" not in log_of(run)
    assert_same(load(run, "best"), load(run, 6))
    assert "lr: 0.05" in (run / "options.yml").read_text()


def test_the_best_of_a_format_1_run_is_kept(data_root, tmp_path):
    run = shutil.copytree(GOLDEN / "format_1", tmp_path / "experiments/run")
    shutil.copy(run / "models/net_g_6.pth", run / "models/net_g_best.pth")
    train(tmp_path, train_options(data_root), "--auto_resume")
    assert_same(load(run, "best_at_6"), load(GOLDEN / "format_1", 6))


def test_a_linked_folder_stays_locked_and_a_deleted_lock_costs_nothing(finished, data_root, tmp_path):
    real = shutil.copytree(finished, tmp_path / "scratch/elsewhere", ignore=shutil.ignore_patterns("*.log", "4.state"))
    (tmp_path / "experiments").mkdir()
    (tmp_path / "experiments/run").symlink_to(real)
    with running(tmp_path, train_options(data_root)) as job:
        with pytest.raises(UdbmError, match="in use"):
            train(tmp_path, train_options(data_root))
        (tmp_path / "scratch/.elsewhere.lock").unlink()
        time.sleep(2.5)  # for the owner to notice
        job.terminate()
        assert job.wait(60) == 143
    assert_saved_its_last_step(real)
