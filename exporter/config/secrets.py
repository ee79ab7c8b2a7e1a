"""Keys, passwords and certificates, read from where the settings say they are."""

import os
import ssl
from pathlib import Path

from exporter.config.settings import ConfigError


def read_secret(path: Path, setting: str) -> str:
    return one_line(read_secrets(path, setting), f"{setting} {path}")


def read_secrets(path: Path, setting: str) -> str:
    """A name that is no file's is not repeated, because people give the secret itself."""
    if not os.path.lexists(path):
        raise ConfigError(
            f"cannot read {setting}: there is no such file, or its folder is closed to this user. "
            "Give the name of a file that holds the secret"
        )
    return read_text(path, setting)


def one_line(text: str, source: str) -> str:
    if not (text.strip() and text.strip().isprintable()) or "\ufffd" in text:
        raise ConfigError(f"{source} must hold the secret, as one line of plain text")
    return text.strip()


def client_tls(ca: Path | None, setting: str) -> ssl.SSLContext:
    """Trusts `ca`, or without one the system's."""
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT) if ca else ssl.create_default_context()
    if ca:
        trust(tls, ca, setting)
    return tls


def trust(tls: ssl.SSLContext, ca: Path, setting: str) -> None:
    try:
        tls.load_verify_locations(ca)
    except ssl.SSLError:
        raise ConfigError(f"{setting} {ca} holds no PEM certificate") from None
    except OSError as error:
        raise ConfigError(f"cannot read {setting} {ca}: {error.strerror}") from None
    # As in Prometheus, an intermediate CA or the server's own certificate will do.
    tls.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN


def identify(tls: ssl.SSLContext, cert: Path, key: Path) -> None:
    """Gives `tls` its own certificate."""
    for path, what, mark in ((cert, "certificate", "CERTIFICATE"), (key, "key", "PRIVATE KEY")):
        if f"{mark}-----" not in read_text(path, f"the {what}"):
            raise ConfigError(f"{path} holds no PEM {what}")
    try:
        tls.load_cert_chain(cert, key, password="")  # or OpenSSL would ask at the terminal
    except OSError:
        raise ConfigError(f"{key} is not the key of {cert}, or has a passphrase") from None


def read_text(path: Path, setting: str) -> str:
    try:
        return path.read_text("utf-8-sig", "replace")
    except OSError as error:
        raise ConfigError(f"cannot read {setting} {path}: {error.strerror}") from None
