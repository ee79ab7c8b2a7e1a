"""What to watch, and how: the typed result of the flags and the file."""

import socket
from dataclasses import dataclass, field, replace
from pathlib import Path
from ssl import SSLContext

from exporter.config.address import Address
from exporter.model import Role, Timeouts, Timing
from exporter.signals.capacity import Objectives


@dataclass(frozen=True)
class Access:
    key: str | None = field(default=None, repr=False)
    tls: SSLContext | None = None

    @property
    def keyless(self) -> "Access":
        return Access(None, self.tls)


@dataclass(frozen=True)
class Target:
    address: Address
    access: Access = Access()
    role: Role | None = None  # a hint, for workers that cannot say
    gpus: tuple[str, ...] = ()  # indices or UUIDs

    @property
    def headers(self) -> dict[str, str]:
        bearer = f"Bearer {self.access.key}" if self.access.key else None
        value = self.address.login or bearer
        return {"Authorization": value} if value else {}

    @property
    def keyless(self) -> "Target":
        return replace(self, access=self.access.keyless)


@dataclass(frozen=True)
class Router:
    api: Target
    metrics: Target
    listed: Access = Access()  # for the workers that it lists


@dataclass(frozen=True)
class Deployment:
    name: str = "default"
    workers: tuple[Target, ...] = ()
    router: Router | None = None
    access: Access = Access()
    mla_decode_tp: int | None = None

    @property
    def discovers(self) -> bool:
        return not self.workers and self.router is None

    @property
    def is_split_without_router(self) -> bool:
        return not self.router and {w.role for w in self.workers} >= {Role.PREFILL, Role.DECODE}


@dataclass(frozen=True)
class Config:
    deployments: tuple[Deployment, ...] = (Deployment(),)
    listen: tuple[str, int] = ("127.0.0.1", 10930)
    interval: float = 5.0
    window: float = 60.0
    limits: Timeouts = Timeouts()
    web_file: Path | None = None
    storage_path: Path | None = None
    retention: float = 90 * 86400.0
    storage_size: int = 512 * 2**20
    notify: tuple[str, ...] = field(default=(), repr=False)
    external_url: str | None = None
    objectives: Objectives = Objectives()
    thresholds_file: Path | None = None
    refine: bool = True

    @property
    def finder(self) -> Deployment | None:
        """The deployment of the servers that are found on this host."""
        return next((each for each in self.deployments if each.discovers), None)

    @property
    def url(self) -> str:
        """Of its own page, as people reach it."""
        host, port = self.listen
        host = socket.gethostname() if host in ("", "0.0.0.0", "::") else host
        return self.external_url or f"http://{f'[{host}]' if ':' in host else host}:{port}"

    @property
    def timeout(self) -> float:
        """For one call. SGLang 1.0.1 gives itself 5 s to render a page."""
        return min(max(2 * self.interval, 2.0), 10.0)

    @property
    def fresh(self) -> float:
        """For how long a reading stands. An idle scheduler reports once a second."""
        return max(3 * self.interval, 3.0)

    @property
    def timing(self) -> Timing:
        return Timing(self.interval, self.fresh, self.window, self.limits, self.refine)
