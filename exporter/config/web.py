"""Reads --web.config.file, which has the format of Prometheus's exporter-toolkit."""

import re
import ssl
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path
from typing import Any, Literal

import yaml

from exporter.config.document import Document, Values, spelled
from exporter.config.secrets import identify, read_text, trust
from exporter.config.settings import ConfigError, Setting, checked, parse_switch, parse_text


@dataclass(frozen=True)
class WebConfig:
    tls: ssl.SSLContext | None = None
    users: Mapping[str, str] = field(default_factory=dict, repr=False)  # with bcrypt hashes
    headers: Mapping[str, str] = field(default_factory=dict)
    digest: bytes = b""  # of all that it was read from


def _choice(choices: Mapping[str, object]) -> Callable[[str], object]:
    def parse(text: str) -> object:
        fix = f"{text!r} is not supported: write {' or '.join(choices)}"
        return choices[checked(text, Literal[tuple(choices)], fix)]

    return parse


def _no_http2(text: str) -> None:
    if parse_switch(text):
        raise ValueError("is not supported: remove it, or write false")


def _header(text: str) -> str:
    return text.strip() and parse_text(" ".join(text.split()))


_TLS, _HTTP = "tls-server-config.", "http-server-config."
_HEADERS = f"{_HTTP}headers."
_VERSION = _choice({"TLS12": ssl.TLSVersion.TLSv1_2, "TLS13": ssl.TLSVersion.TLSv1_3})
_CLIENTS = {
    "NoClientCert": ssl.CERT_NONE,
    "VerifyClientCertIfGiven": ssl.CERT_OPTIONAL,
    "RequireAndVerifyClientCert": ssl.CERT_REQUIRED,
}
_USERS = Setting("basic-auth-users", str)
_SETTINGS = (
    *(Setting(f"{_TLS}{what}-file", parse_text, "FILE") for what in ("cert", "key", "client-ca")),
    Setting(f"{_TLS}client-auth-type", _choice(_CLIENTS)),
    Setting(f"{_TLS}min-version", _VERSION),
    Setting(f"{_TLS}max-version", _VERSION),
    Setting(f"{_HTTP}http2", _no_http2),
    *(
        Setting(_HEADERS + name, _header)
        for name in (
            *("Content-Security-Policy", "Strict-Transport-Security", "X-Content-Type-Options"),
            *("X-Frame-Options", "X-XSS-Protection"),
        )
    ),
    _USERS,
)
_UNSUPPORTED = {
    **{_TLS + name: f"use {spelled(name)}_file" for name in ("cert", "key", "client-ca")},
    f"{_TLS}client-allowed-sans": "give those clients a CA of their own",
    f"{_TLS}cipher-suites": "remove it",
    f"{_TLS}curve-preferences": "remove it",
    f"{_TLS}prefer-server-cipher-suites": "remove it",
    "rate-limit": "remove it",
}
_BCRYPT = re.compile(r"\$2[aby]\$(0[4-9]|[12]\d|3[01])\$[./\w]{21}[.Oeu][./\w]{31}", re.ASCII)


def read_web_config(path: Path | None) -> WebConfig:
    if path is None:
        return WebConfig()
    file = _WebFile(path)
    values = file.read(_SETTINGS)
    tls, headers = (
        {name.removeprefix(part): v for name, v in values.items() if name.startswith(part)}
        for part in (_TLS, _HEADERS)
    )
    try:
        # Before the files are used: a change in between then shows at the next look.
        digest = _digest(values)
        context = _server_tls(tls) if tls or f"{_TLS}cert-file" in file.blank else None
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from None
    return WebConfig(
        context,
        values.get(_USERS.name, {}),
        {name: value for name, value in headers.items() if value},
        digest,
    )


class _WebFile(Document):
    def unknown(self, name: str, known: Collection[str]) -> str:
        if name in _UNSUPPORTED:
            return f"{spelled(name)} is not supported: {_UNSUPPORTED[name]}"
        if name.startswith(_HEADERS):
            names = (each.removeprefix(_HEADERS) for each in known if each.startswith(_HEADERS))
            return f"header {name.removeprefix(_HEADERS)} is not one of {', '.join(names)}"
        return super().unknown(name, known)

    def one(self, setting: Setting, node: yaml.Node) -> Any:
        if setting is not _USERS:
            return super().one(setting, node)
        if not isinstance(node, yaml.MappingNode):
            raise self.error(node, "basic_auth_users must hold `name: hash` lines")
        users: dict[str, str] = {}
        for key, value in node.value:
            name, hashed = str(key.value), str(value.value).strip()
            if ":" in name:
                raise self.error(key, "a user's name cannot hold a colon: write `name: hash`")
            if name in users:
                raise self.error(key, f"user {name!r} is given twice: keep one")
            if not _BCRYPT.fullmatch(hashed):
                raise self.error(
                    key, f"user {name!r} needs a bcrypt hash, as from `htpasswd -nBC 10`"
                )
            users[name] = hashed
        return users


def _digest(values: Values) -> bytes:
    files = [read_text(v, spelled(name)) for name, v in values.items() if isinstance(v, Path)]
    return sha256(repr((values, files)).encode()).digest()


def _server_tls(values: Values) -> ssl.SSLContext:
    if not {"cert-file", "key-file"} <= values.keys():
        raise ConfigError("tls_server_config needs both cert_file and key_file")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    identify(tls, values["cert-file"], values["key-file"])
    tls.minimum_version = values.get("min-version", ssl.TLSVersion.TLSv1_2)
    tls.maximum_version = values.get("max-version", ssl.TLSVersion.TLSv1_3)
    if tls.minimum_version > tls.maximum_version:
        raise ConfigError("min_version is above max_version")
    tls.verify_mode = values.get("client-auth-type", ssl.CERT_NONE)
    if bool(tls.verify_mode) != ("client-ca-file" in values):
        raise ConfigError(
            "client_ca_file and client_auth_type: RequireAndVerifyClientCert go together"
        )
    if tls.verify_mode:
        trust(tls, values["client-ca-file"], "client_ca_file")
    return tls
