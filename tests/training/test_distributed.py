import json
import os
import signal
import subprocess

import pytest
import torch
from support import (
    FAST,
    assert_same,
    command,
    execute,
    free_port,
    load,
    load_state,
    log_of,
    pair_set,
    score,
    scoring_options,
    train,
    train_options,
    wait_for,
)

from udbm_plugin import UdbmError
from udbm_plugin.distributed import slurm_environment
from udbm_plugin.training.states import RunFolder

# Five samples make the ranks' shares uneven, and each rank accumulates.
SHARES = ["train:global_batch=5", "datasets:train:batch_size_per_gpu=2"]


# With these mosaics, L1's signs cancel exactly in one bias, and Adam magnifies the rounding that is left.
@pytest.mark.parametrize("changes", [SHARES, [*SHARES, *FAST, "train:pixel_opt={type: MSELoss}"]], ids=["adam", "fast"])
def test_two_ranks_train_as_one_process_does(data_root, tmp_path, changes):
    execute(command("train", tmp_path, train_options(data_root), *changes, ranks=2))
    two, one = tmp_path / "experiments/run", train(tmp_path / "one", train_options(data_root), *changes)
    assert_same(load(two), load(one), 2e-5)
    assert_same(load_state(two)["best"], load_state(one)["best"], 1e-3)


@pytest.mark.cuda
def test_two_ranks_train_on_cuda(data_root, tmp_path):
    backend = "nccl" if torch.cuda.device_count() > 1 else "gloo"  # NCCL needs a card for each rank
    changes = ["num_gpu=auto", f"dist_params:backend={backend}", "train:precision=auto"]
    execute(command("train", tmp_path, train_options(data_root), *changes, ranks=2))
    one = train(tmp_path / "one", train_options(data_root))
    assert_same(load_state(tmp_path / "experiments/run")["best"]["score"], load_state(one)["best"]["score"], 0.5)


def test_two_ranks_give_the_same_scores_even_with_one_image(data_root, model_file, tmp_path):
    options = scoring_options(data_root, model_file, datasets={"test_a": pair_set("a"), "test_one": pair_set("one")})
    execute(command("test", tmp_path, options, ranks=2))
    two, one = (
        json.loads((run / "scores.json").read_text())
        for run in (tmp_path / "results/scores", score(tmp_path / "one", options))
    )
    assert two == one


def test_under_slurm_a_signal_to_one_rank_stops_all_after_a_save(data_root, tmp_path):
    changes = ["train:total_iter=9999", "logger:save_checkpoint_freq=9999", "val:val_freq=9999", "train:compile=false"]
    arguments = command("train", tmp_path, train_options(data_root), *changes, "--launcher=slurm", "--local-rank=0")
    job = {"SLURM_NTASKS": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    ranks = [
        subprocess.Popen(arguments, env=os.environ | job | {"SLURM_PROCID": rank, "SLURM_LOCALID": rank})
        for rank in "01"
    ]
    run = tmp_path / "experiments/run"
    try:
        wait_for(run / "training_states/4.state", ranks[0])
        ranks[1].send_signal(signal.SIGTERM)
        assert [rank.wait(60) for rank in ranks] == [143, 143]
    finally:
        for rank in ranks:
            rank.kill()
    assert f"Stopped after saving iteration {RunFolder(run).iterations()[-1]}." in log_of(run)


def test_slurms_variables_become_torchs(tmp_path, monkeypatch):
    (scontrol := tmp_path / "scontrol").write_text('#!/bin/sh\n[ "$3" = "gpu[07-08]" ] && printf "gpu07\\ngpu08\\n"\n')
    scontrol.chmod(0o755)
    job = {"PROCID": "5", "NTASKS": "8", "LOCALID": "1", "NODELIST": "gpu[07-08]", "JOB_ID": "123456"}
    monkeypatch.setattr(os, "environ", {f"SLURM_{key}": value for key, value in job.items()} | {"PATH": str(tmp_path)})
    expected = {"RANK": "5", "WORLD_SIZE": "8", "LOCAL_RANK": "1", "MASTER_ADDR": "gpu07", "MASTER_PORT": "23456"}
    assert slurm_environment(None) == expected


def test_a_launcher_and_its_flag_must_come_together(data_root, tmp_path, monkeypatch):
    with pytest.raises(UdbmError, match="needs torchrun"):
        train(tmp_path, train_options(data_root), "--launcher=pytorch")
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("LOCAL_RANK", "0")
    with pytest.raises(UdbmError, match="Add --launcher pytorch"):
        train(tmp_path, train_options(data_root))
