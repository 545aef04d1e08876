"""Choosing the network interface on which gloo listens.

gloo takes the host name's address. Debian and Ubuntu map that name to loopback, where no other node can reach it.
"""

import ipaddress
import os
import socket

import torch.distributed as dist


def choose_gloo_interface(store: dist.Store, rank: int, world_size: int) -> None:
    """Where gloo would take loopback, set GLOO_SOCKET_IFNAME to the interface that leads to the first node.

    Every rank must call this. The first node may know itself only as loopback, so the others tell it its address.
    """
    store.set(f"udbm/first_node/{rank}", _outside_address(os.environ["MASTER_ADDR"]))
    if os.environ.get("GLOO_SOCKET_IFNAME") or _outside_address(socket.gethostname()):
        return
    addresses = (store.get(f"udbm/first_node/{other}").decode() for other in (rank, *range(world_size)))
    first_node = next(filter(None, addresses), None)  # None if all ranks share one machine
    if first_node and (interface := _interface_towards(first_node)):
        os.environ["GLOO_SOCKET_IFNAME"] = interface


def _outside_address(host: str) -> str:
    """The address of `host`, or "" if that is loopback or unknown."""
    try:
        address = str(socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)[0][4][0])
    except OSError:
        return ""
    return "" if ipaddress.ip_address(address).is_loopback else address


def _interface_towards(address: str) -> str | None:
    import psutil

    with socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET, socket.SOCK_DGRAM) as probe:
        try:
            probe.connect((address, 1))  # which looks the route up, and sends nothing
        except OSError:
            return None
        own = probe.getsockname()[0]
    return next((name for name, held in psutil.net_if_addrs().items() if own in [a.address for a in held]), None)
