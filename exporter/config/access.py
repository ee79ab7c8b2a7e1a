"""The flags with which a command reaches a server that has TLS or a login."""

from argparse import ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path

from exporter.config.address import Address, basic_login
from exporter.config.secrets import client_tls, identify, read_secret
from exporter.config.settings import ConfigError
from exporter.config.target import Access, Target


def add_access_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--username", metavar="NAME", help="for basic authentication, with --password-file")
    for flag, text in {
        "--password-file": "that user's password",
        "--bearer-token-file": "a token to send instead",
        "--ca-file": "a private CA to trust",
        "--cert-file": "a client certificate, with --key-file",
        "--key-file": "its key",
    }.items():
        add(flag, type=Path, metavar="FILE", help=text)


def target_of(address: Address, args: Namespace) -> Target:
    if bool(args.username) != bool(args.password_file):
        raise ConfigError("--username and --password-file go together")
    if bool(args.cert_file) != bool(args.key_file):
        raise ConfigError("--cert-file and --key-file go together")
    if args.username:
        password = read_secret(args.password_file, "--password-file")
        address = replace(address, login=basic_login(args.username, password))
    token = args.bearer_token_file and read_secret(args.bearer_token_file, "--bearer-token-file")
    if not (args.ca_file or args.cert_file):
        return Target(address, Access(token))
    if address.scheme != "https":
        raise ConfigError("--ca-file and --cert-file need an address that begins with https://")
    tls = client_tls(args.ca_file, "--ca-file")
    if args.cert_file:
        identify(tls, args.cert_file, args.key_file)
    return Target(address, Access(token, tls))
