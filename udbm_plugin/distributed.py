"""Process groups for torchrun and Slurm: NCCL on GPUs and gloo elsewhere."""

import atexit
import os
import subprocess
import sys
from collections.abc import Callable
from datetime import timedelta
from functools import cache
from typing import Any

import torch
import torch.distributed as dist

from udbm_plugin.errors import UdbmError
from udbm_plugin.interfaces import choose_gloo_interface

_TIMEOUT = timedelta(hours=2)  # ranks wait this long for the slowest shard of a validation


def slurm_environment(port: int | None) -> dict[str, str]:
    """torchrun's variables, from Slurm's."""
    env = os.environ
    address = env.get("MASTER_ADDR")
    if address is None:
        command = ["scontrol", "show", "hostnames", env.get("SLURM_STEP_NODELIST") or env["SLURM_NODELIST"]]
        try:
            address = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()[0]
        except (OSError, subprocess.CalledProcessError) as error:
            raise UdbmError(f"scontrol cannot name the first node: {error}. Set MASTER_ADDR yourself.") from error
    return {
        "RANK": env["SLURM_PROCID"],
        "WORLD_SIZE": env["SLURM_NTASKS"],
        "LOCAL_RANK": env["SLURM_LOCALID"],
        "MASTER_ADDR": address,
        # A fixed default would make two jobs on one node collide.
        "MASTER_PORT": str(port or env.get("MASTER_PORT") or 20000 + int(env["SLURM_JOB_ID"]) % 10000),
    }


def start(launcher: str, backend: str | None, port: int | None, cuda: bool) -> None:
    if launcher == "none":
        if int(os.environ.get("WORLD_SIZE", 1)) > 1 and "LOCAL_RANK" in os.environ:
            raise UdbmError(
                "torchrun started several processes that would overwrite each other. Add --launcher pytorch."
            )
        return
    if ("SLURM_PROCID" if launcher == "slurm" else "RANK") not in os.environ:
        raise UdbmError(
            f"--launcher {launcher} needs {'srun' if launcher == 'slurm' else 'torchrun'} to start the command."
        )
    if launcher == "slurm":
        os.environ.update(slurm_environment(port))
    if cuda:
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", os.environ["RANK"])) % torch.cuda.device_count())
    store, own_rank, size = next(dist.rendezvous("env://"))
    choose_gloo_interface(store, own_rank, size)
    backend = (backend or "nccl") if cuda and dist.is_nccl_available() else "gloo"
    dist.init_process_group(backend, store=dist.PrefixStore("default_pg", store), rank=own_rank, world_size=size)
    atexit.register(_leave)
    _host_group()


def _leave() -> None:
    # After an uncaught error the other ranks may be inside a collective, and NCCL would wait for them.
    if dist.is_initialized() and not hasattr(sys, "last_value"):
        dist.destroy_process_group()


def started() -> bool:
    return dist.is_initialized()


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def world_size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


@cache
def _host_group() -> Any:
    """A gloo group, over which ranks agree on things without waiting for their GPUs."""
    return dist.new_group(backend="gloo", timeout=_TIMEOUT)


def gather[T](value: T) -> list[T]:
    """Every rank's value, on every rank. It is also a barrier."""
    if world_size() == 1:
        return [value]
    values: list[Any] = [None] * world_size()
    dist.all_gather_object(values, value, _host_group())
    return values


def on_first_rank(action: Callable[[], object]) -> None:
    """The other ranks wait for it, and share its refusal."""
    refusal = None
    try:
        if rank() == 0:
            action()
    except UdbmError as error:
        refusal = error
    shared = gather(refusal)[0]
    if shared is not None:
        raise refusal or shared


def share_buffers(module: torch.nn.Module) -> None:
    """Give every rank the first one's batch-norm statistics and the like, which are those that get saved."""
    for buffer in module.buffers() if world_size() > 1 else ():
        shared = buffer.contiguous()
        dist.broadcast(shared, 0)
        buffer.copy_(shared)


def largest(value: int) -> int:
    if world_size() == 1:
        return value
    shared = torch.tensor(value)
    dist.all_reduce(shared, dist.ReduceOp.MAX, _host_group())
    return int(shared)
