"""Which of this host's servers may be sent the API key. Any process can pose as SGLang."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from exporter.model import Server
from exporter.sources import networks
from exporter.sources.launch import Launch
from exporter.sources.procfs import Procfs


class Trust:
    """The key goes only to a user who has it already."""

    def __init__(self, proc: Procfs, key: str | None) -> None:
        self._proc, self._key = proc, key
        self._own_ports: set[tuple[int, int]] = set()  # the servers that were seen to hold theirs

    def marked(self, servers: Sequence[Server], launches: Mapping[int, Launch]) -> list[Server]:
        if not self._key:
            return list(servers)
        users = {server.pid: self._user(server.pid) for server in servers}
        knowing = {users[pid] for pid in users if launches[pid].key == self._key}
        knowing = (knowing | {self._user("self")}) - {None}
        self._own_ports &= {server.identity for server in servers}

        def is_trusted(server: Server) -> bool:
            user, key = users[server.pid], launches[server.pid].key
            if key is None:  # as for a router. In a container, a user's number proves nothing
                return user in knowing and not server.network
            return key == self._key and not self._is_displaced(server, user)

        return [replace(server, trusted=is_trusted(server)) for server in servers]

    def _user(self, pid: int | str) -> int | None:
        return self._proc.table(pid, "status").get("Uid")

    def _is_displaced(self, server: Server, user: int | None) -> bool:
        """While it starts, another user can take its port."""
        if server.identity in self._own_ports:
            return False
        owners = networks.users_of_port(self._proc, server.pid, server.port)
        if owners == {user}:
            self._own_ports.add(server.identity)
        return bool(owners - {user})
