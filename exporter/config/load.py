"""Joins the flags and the file, a flag winning, and reads the keys and CAs that they name."""

import os
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from exporter.config import settings, thresholds
from exporter.config.address import Address, parse_address
from exporter.config.document import Values
from exporter.config.file import read_file
from exporter.config.secrets import client_tls, one_line, read_secret, read_secrets
from exporter.config.settings import ConfigError, Setting
from exporter.config.target import Access, Config, Deployment, Router, Target
from exporter.model import Role, Timeouts

ROUTER_METRICS_PORT = 29000
_ROLES = {"prefill": Role.PREFILL, "decode": Role.DECODE, "worker": None}
_KEY_SOURCES = {"api-key-file", "api-key-env"}


def add_flags(parser: ArgumentParser, some: Iterable[Setting]) -> None:
    parser.add_argument("--config.file", metavar="FILE", help="YAML file; a flag wins over it")
    for setting in some:
        parser.add_argument(
            f"--{setting.name}",
            dest=setting.name,
            action="append",
            metavar=setting.metavar,
            help=setting.help,
        )


def load_config(args: Namespace) -> Config:
    path, flags = vars(args)["config.file"], _flags(args)
    values = read_file(Path(path)) if path else {}
    if _KEY_SOURCES & set(flags):
        values = {name: value for name, value in values.items() if name not in _KEY_SOURCES}
    values |= flags
    config, limits = Config(), Timeouts()
    goals = Path(values["thresholds"]) if "thresholds" in values else None
    return Config(
        _deployments(values),
        values.get("web.listen-address", config.listen),
        values.get("poll.interval", config.interval),
        values.get("window", config.window),
        Timeouts(
            values.get("state.hung-after", limits.hung_after),
            values.get("state.stalled-after", limits.stalled_after),
            values.get("state.startup-hung-after", limits.startup_hung_after),
        ),
        Path(values["web.config.file"]) if "web.config.file" in values else None,
        Path(values["storage.path"]) if "storage.path" in values else None,
        values.get("storage.retention", config.retention),
        values.get("storage.size", config.storage_size),
        _receivers(values),
        values.get("web.external-url"),
        thresholds.load(goals).objectives,
        goals and goals.absolute(),
        values.get("percentiles.refine", config.refine),
    )


def _receivers(values: Values) -> tuple[str, ...]:
    urls = list(values.get("notify.url", ()))
    for path in values.get("notify.url-file", ()):
        if ":/" in str(path):  # which must not be repeated
            raise ConfigError("notify.url_file takes a file: give a URL itself as notify.url")
        lines = map(str.strip, read_secrets(Path(path), "notify.url_file").splitlines())
        found = [line for line in lines if line and not line.startswith("#")]
        if not found or not "".join(found).isprintable() or "\ufffd" in "".join(found):
            raise ConfigError(f"notify.url_file {path} must hold URLs, one a line, as UTF-8 text")
        urls += found
    return tuple(dict.fromkeys(urls))


def _flags(args: Namespace) -> Values:
    values: Values = {}
    for setting in settings.EVERY:
        try:
            given = [setting.parse(text) for text in vars(args).get(setting.name) or ()]
        except ValueError as error:
            raise ConfigError(f"--{setting.name} {error}") from None
        if setting.parse is parse_address:
            if not setting.many and len(set(given)) > 1:
                raise ConfigError(f"--{setting.name} is given twice: use deployments in a file")
            given = [{"url": address} for address in given]
        if given:
            values[setting.name] = given if setting.many else given[-1]
    return values


def _deployments(values: Values) -> tuple[Deployment, ...]:
    access = _access(values, Access())
    top = _deployment(values.get("deployment", Deployment().name), values, access)
    inherited = {
        name: values[name] for name in ("share-api-key", "mla-decode-tp") if name in values
    }
    listed = [
        _deployment(entry["name"], inherited | entry, _access(entry, access))
        for entry in values.get("deployments", ())
    ]
    deployments = listed if listed and top.discovers else [top, *listed]
    owners: dict[str, str] = {}
    for index, deployment in enumerate(deployments):
        if deployment.name in (other.name for other in deployments[:index]):
            raise ConfigError(f"two deployments are named {deployment.name!r}: rename one")
        if deployment.discovers and len(deployments) > 1:
            raise ConfigError(f"deployment {deployment.name!r} has no workers and no router")
        for worker in deployment.workers:
            if owners.setdefault(worker.address.key, deployment.name) != deployment.name:
                raise ConfigError(f"{worker.address.name} is in two deployments: keep it in one")
    return tuple(deployments)


def _deployment(name: str, values: Values, access: Access) -> Deployment:
    workers: dict[str, Target] = {}
    for key, role in _ROLES.items():
        for entry in values.get(key, ()):
            new = Target(entry["url"], _access(entry, access), role, tuple(entry.get("gpus", ())))
            first = workers.setdefault(new.address.key, new)
            if role and first.role != role:
                raise ConfigError(f"{new.address.name} is given as both prefill and decode")
            if (new.headers, new.gpus) != (first.headers, first.gpus):
                raise ConfigError(f"{new.address.name} is given twice, with other keys or GPUs")
    router = _router(values, access)
    return Deployment(name, tuple(workers.values()), router, access, values.get("mla-decode-tp"))


def _router(values: Values, access: Access) -> Router | None:
    if "router" not in values:
        if "router-metrics" in values:
            raise ConfigError("--router-metrics needs --router")
        return None
    api = Target(values["router"]["url"], _access(values["router"], access))
    keyless = api.access.keyless
    entry = values.get("router-metrics", {"url": Address(api.address.host, ROUTER_METRICS_PORT)})
    shared = replace(api.access, key=access.key or api.access.key)
    listed = shared if values.get("share-api-key") else keyless
    return Router(api, Target(entry["url"], _access(entry, keyless)), listed)


def _access(values: Values, outer: Access) -> Access:
    tls = client_tls(Path(values["ca-file"]), "ca_file") if "ca-file" in values else outer.tls
    return Access(_key(values) if _KEY_SOURCES & set(values) else outer.key, tls)


def _key(values: Values) -> str:
    if set(values) >= _KEY_SOURCES:
        raise ConfigError("api_key_file and api_key_env are both given: keep one")
    if "api-key-file" in values:
        source = f"api_key_file {values['api-key-file']}"
        key = read_secret(Path(values["api-key-file"]), "api_key_file")
    else:
        # Not named in the message: people paste the key itself here.
        source = "the variable that api_key_env names"
        if values["api-key-env"] not in os.environ:
            raise ConfigError(f"{source} is not set")
        key = one_line(os.environ[values["api-key-env"]], source)
    if not key.isascii():
        raise ConfigError(f"{source} must hold the key in plain ASCII, without curly quotes")
    return key
