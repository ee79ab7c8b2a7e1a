"""What a starting server takes in over the network. Linux counts none of it among its reads."""

import socket
import struct
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from exporter.model import Server
from exporter.sources import networks
from exporter.sources.procfs import Procfs

# Keep-alives and a store that is polled come in tiny packets, which then add nothing.
CHARGE_PER_PACKET = 256
# From linux/netlink.h, linux/inet_diag.h and linux/tcp.h
_SOCK_DIAG, _BY_FAMILY, _DUMP, _INFO, _ESTABLISHED = 4, 20, 0x301, 2, 1 << 1
_REQUEST = struct.Struct("IHH8xBBBxI48x")
_SOCKET = struct.Struct("IH10x68xI")  # a message's length and type, and the socket's inode
_ATTRIBUTE, _TCP_INFO = struct.Struct("HH"), struct.Struct("128xQ16xI")
Identity = tuple[int, int]


class Received:
    def __init__(self, proc: Procfs) -> None:
        self._proc = proc
        self._seen: dict[Identity, tuple[float, dict[int, int]]] = {}  # in all, and by socket
        self._open: set[Identity] = set()

    def added(self, servers: list[Server]) -> list[Server]:
        """It is counted only until a server's port opens."""
        alive = {server.identity for server in servers}
        self._seen = {key: seen for key, seen in self._seen.items() if key in alive}
        self._open &= alive
        return list(map(self._added, servers))

    def _added(self, server: Server) -> Server:
        key, tree = server.identity, server.tree
        if not tree or key in self._open:
            return server
        if server.listening or networks.users_of_port(self._proc, server.pid, server.port):
            self._open.add(key)
        if server.network:
            counts = {0: self._by_namespace(server.pid)}
        else:
            own = {inode for pid in tree.pids for inode in networks.sockets_of(self._proc, pid)}
            counts = {inode: count for inode, count in _by_socket() if inode in own}
        total, before = self._seen.get(key, (0.0, counts))
        total += sum(max(count - before.get(inode, 0), 0) for inode, count in counts.items())
        self._seen[key] = total, counts
        return replace(server, tree=replace(tree, received=total))

    def _by_namespace(self, pid: int) -> int:
        """A container's sockets cannot be asked from outside, but its devices are its own."""
        rows = (
            line.partition(":")[2].split() for line in self._proc.read(pid, "net/dev").split("\n")
        )
        return sum(int(row[0]) - CHARGE_PER_PACKET * int(row[1]) for row in rows if row)


def _by_socket() -> Iterator[tuple[int, int]]:
    """The inode of each TCP connection of our namespace, with its bytes. It needs no privilege."""
    with suppress(OSError, struct.error):
        for family in (socket.AF_INET, socket.AF_INET6):
            for message in _dump(family):
                at = _SOCKET.size
                while at < len(message):
                    length, kind = _ATTRIBUTE.unpack_from(message, at)
                    if kind == _INFO:
                        count, packets = _TCP_INFO.unpack_from(message, at + _ATTRIBUTE.size)
                        yield _SOCKET.unpack_from(message)[2], count - CHARGE_PER_PACKET * packets
                    at += (length + 3) // 4 * 4


def _dump(family: int) -> Iterator[bytes]:
    wanted = family, socket.IPPROTO_TCP, 1 << (_INFO - 1), _ESTABLISHED
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _SOCK_DIAG) as kernel:
        kernel.send(_REQUEST.pack(_REQUEST.size, _BY_FAMILY, _DUMP, *wanted))
        while data := kernel.recv(2**16):
            while data:
                length, kind = struct.unpack_from("IH", data)
                if kind != _BY_FAMILY:  # the end, or an error
                    return
                yield data[:length]
                data = data[length:]
