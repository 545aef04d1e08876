"""Slurm's script against a mock srun, and several nodes as network namespaces."""

import os
import shutil
import signal
import socket
import subprocess
import sys

import pytest
import torch.distributed as dist
from support import REPO, execute, wait_for

from udbm_plugin import interfaces

# It lasts until the file `saved` appears, as ranks that are saving do.
SRUN = '#!/bin/sh\necho "$@" > part && mv part arguments\nuntil [ -e saved ]; do sleep 0.05; done\nexit 7\n'


def test_slurms_script_passes_the_cpus_on_and_outlives_a_cancel(tmp_path):
    (tmp_path / "srun").write_text(SRUN)
    (tmp_path / "srun").chmod(0o755)
    job = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}", "SLURM_CPUS_PER_TASK": "6"}
    script = subprocess.Popen(["bash", REPO / "scripts/slurm.sh", "a.yml"], cwd=tmp_path, env=job)
    try:
        wait_for(tmp_path / "arguments", script)
        script.send_signal(signal.SIGTERM)
        with pytest.raises(subprocess.TimeoutExpired):
            script.wait(0.5)
    finally:
        (tmp_path / "saved").touch()
    assert script.wait(30) == 7
    for_srun, for_us = (tmp_path / "arguments").read_text().split(" python ")
    assert "--cpus-per-task=6" in for_srun.split() and for_us.endswith("-opt a.yml\n")


@pytest.mark.parametrize(
    ("host", "master", "others_see", "given", "expected"),
    [
        ("127.0.1.1", "10.0.0.1", "", "", "towards 10.0.0.1"),
        ("127.0.1.1", "127.0.1.1", "10.0.0.1", "", "towards 10.0.0.1"),
        ("127.0.1.1", "10.0.0.1", "", "ib0", "ib0"),
        ("10.0.0.2", "10.0.0.1", "", "", ""),
        ("127.0.1.1", "127.0.0.1", "", "", ""),
    ],
    ids=["another node", "the first node", "the user's choice", "a sound host name", "one machine"],
)
def test_which_interface_gloo_gets(monkeypatch, host, master, others_see, given, expected):
    monkeypatch.setattr(socket, "gethostname", lambda: host)
    monkeypatch.setattr(interfaces, "_interface_towards", lambda address: f"towards {address}")
    monkeypatch.setenv("MASTER_ADDR", master)
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", given)
    store = dist.HashStore()
    store.set("udbm/first_node/1", others_see)
    interfaces.choose_gloo_interface(store, 0, 2)
    assert os.environ["GLOO_SOCKET_IFNAME"] == expected


# Two nodes joined by one link. Both host names mean loopback, and the first knows itself by no other address.
TWO_NODES = """
set -e
mount -t tmpfs none /run
hostname localhost
for n in 0 1; do ip netns add node$n; done
ip link add link0 netns node0 type veth peer name link1 netns node1
for n in 0 1; do
    ip -n node$n address add 10.9.0.$((n + 1))/24 dev link$n
    ip -n node$n link set link$n up
    ip -n node$n link set lo up
done
unset GLOO_SOCKET_IFNAME
export WORLD_SIZE=2 MASTER_PORT=29500
RANK=0 MASTER_ADDR=localhost ip netns exec node0 timeout 120 "$@" &
RANK=1 MASTER_ADDR=10.9.0.1 ip netns exec node1 timeout 120 "$@"
wait $!
"""


def test_nodes_whose_names_mean_loopback_find_each_other():
    private = ["unshare", "--map-root-user", "--net", "--uts", "--mount"]
    tools = all(map(shutil.which, ("unshare", "ip", "hostname")))
    if not tools or subprocess.run([*private, "ip", "link", "add", "type", "veth"], capture_output=True).returncode:
        pytest.skip("needs network namespaces")
    rank = "from udbm_plugin import distributed as d; d.start('pytorch', None, None, False); print(d.gather(d.rank()))"
    assert execute([*private, "bash", "-c", TWO_NODES, "bash", sys.executable, "-c", rank]).count("[0, 1]") == 2
