"""How a server in another network namespace is reached, as in a container or a pod."""

import os
import re
import socket
from collections.abc import Iterator
from contextlib import suppress
from ipaddress import IPv4Address, IPv4Network, ip_address

from exporter.sources.procfs import Procfs

_LOCAL = re.compile(r"([\d.]+)\n +/32 host LOCAL")
_POD = re.compile(r"pod([0-9a-f]{8}(?:[-_][0-9a-f]{4}){3}[-_][0-9a-f]{12})")
_NAME = re.compile(r"[a-z0-9][a-z0-9.-]{0,62}")
_LISTEN = "0A"


def _addresses(proc: Procfs, pid: int | str) -> list[IPv4Address]:
    found = map(IPv4Address, dict.fromkeys(_LOCAL.findall(proc.read(pid, "net/fib_trie"))))
    return [each for each in found if not (each.is_loopback or each.is_link_local)]


def _links(proc: Procfs) -> Iterator[IPv4Network]:
    """The networks that this host has a route of its own for."""
    for row in map(str.split, proc.read("self", "net/route").splitlines()[1:]):
        network, mask = (IPv4Address(bytes.fromhex(word)[::-1]) for word in (row[1], row[7]))
        if int(mask):
            yield IPv4Network((network, str(mask)), strict=False)


def address_in(proc: Procfs, pid: int, bound: str) -> str | None:
    """Anyone can give a namespace any address. So it counts only if it lies on one of this host's
    links, and is not the host's own, as that of a rootless container can be."""
    ours, links = _addresses(proc, "self"), list(_links(proc))
    theirs = (a for a in _addresses(proc, pid) if bound in ("0.0.0.0", "::", str(a)))
    return next((str(a) for a in theirs if a not in ours and any(a in n for n in links)), None)


def name_in(proc: Procfs, pid: int) -> str | None:
    """A pod's name, or a container's short id."""
    name = proc.variable(pid, "HOSTNAME") or proc.read(pid, "root/etc/hostname").strip()
    own = (socket.gethostname(), proc.read("self", "root/etc/hostname").strip())
    return name if _NAME.fullmatch(name) and name not in own else None


def pod_of(proc: Procfs, pid: int) -> str | None:
    """The id that Kubernetes gives its pod."""
    found = _POD.search(proc.read(pid, "cgroup"))
    return found[1] if found else None


def sockets_of(proc: Procfs, pid: int) -> set[int]:
    """Their inodes."""
    links = []
    with suppress(OSError):
        for descriptor in (proc.root / f"{pid}/fd").iterdir():
            with suppress(OSError):
                links.append(os.readlink(descriptor))
    return {int(link[8:-1]) for link in links if link.startswith("socket:[")}


def _listeners(proc: Procfs, pid: int) -> Iterator[list[str]]:
    """The rows of all that listen in a process's namespace."""
    tables = (proc.read(pid, f"net/{name}").splitlines()[1:] for name in ("tcp", "tcp6"))
    rows = (line.split() for table in tables for line in table if f" {_LISTEN} " in line)
    return (row for row in rows if row[3] == _LISTEN)


def users_of_port(proc: Procfs, pid: int, port: int | None) -> set[int]:
    return {int(row[7]) for row in _listeners(proc, pid) if int(row[1][-4:], 16) == port}


def listening(proc: Procfs, pid: int) -> tuple[tuple[str, int], ...]:
    """A process's TCP sockets in its own namespace, lowest port first."""
    own, found = sockets_of(proc, pid), set()
    for row in _listeners(proc, pid):
        if int(row[9]) in own:
            words, _, port = row[1].partition(":")
            packed = b"".join(bytes.fromhex(word)[::-1] for word in re.findall(".{8}", words))
            found.add((str(ip_address(packed)), int(port, 16)))
    return tuple(sorted(found, key=lambda pair: pair[::-1]))
