"""How a command finds a running exporter, and reads from it."""

from argparse import ArgumentParser, Namespace
from typing import TypeVar

from aiohttp import ClientSession

from exporter.command import Failure
from exporter.config.access import add_access_flags, target_of
from exporter.config.address import parse_address
from exporter.config.settings import ConfigError, parse_listen
from exporter.config.target import Config, Target
from exporter.model import ReadError, Reason
from exporter.sources.answers import decode
from exporter.sources.http import fetch, open_session

T = TypeVar("T")


def add_exporter_flags(parser: ArgumentParser) -> None:
    host, port = Config().listen
    add = parser.add_argument
    add("--url", "--exporter", dest="address", metavar="URL", help=f"default: {host}:{port}")
    add("--web.listen-address", dest="listen", metavar="HOST:PORT", help="or as it was started")
    add_access_flags(parser)


def exporter_of(args: Namespace, url: str | None = None) -> Target:
    try:
        host, port = parse_listen(args.listen) if args.listen else Config().listen
        local = f"[{host}]:{port}" if ":" in host else f"{host or '127.0.0.1'}:{port}"
        scheme = "https" if args.ca_file or args.cert_file else "http"
        address = parse_address(url or args.address or f"{scheme}://{local}", port)
    except ValueError as error:
        raise ConfigError(f"the exporter's address {error}") from None
    return target_of(address, args)


async def read(session: ClientSession, target: Target, path: str, shape: type[T]) -> T:
    try:
        return decode(await fetch(session, target, path, 10), shape, path)
    except ReadError as error:
        cause = str(error)
        if error.problem.reason == Reason.UNAUTHORIZED:
            cause = "it refuses access: see --username and --password-file"
        elif error.problem.reason == Reason.CONNECTION:
            secure = target.address.scheme == "https"
            cause += ": it may want --cert-file" if secure else ": if it has TLS, write https://"
        raise Failure(f"cannot read an exporter at {target.address.name}: {cause}") from None


async def read_once(target: Target, path: str, shape: type[T]) -> T:
    async with open_session() as session:
        return await read(session, target, path, shape)
