"""Reads the YAML file into the values that the flags would give."""

from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import yaml

from exporter.config import settings
from exporter.config.address import parse_address
from exporter.config.settings import ConfigError, Setting

Values = dict[str, Any]

_DEPLOYMENTS = Setting("deployments", str, "", "", many=True)
_PLURALS = {"workers": "worker", "prefills": "prefill", "decodes": "decode"}


def compose(path: Path) -> yaml.Node | None:
    """YAML's nodes, not its values: every scalar stays text, and keeps its line."""
    try:
        node: yaml.Node | None = yaml.compose(path.read_bytes(), yaml.SafeLoader)
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:  # its full text quotes the line, which may hold a key
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise ConfigError(f"{path}, line {line}: not valid YAML: {error.problem}") from None
    except yaml.YAMLError:
        raise ConfigError(f"{path} is not text: save it as UTF-8") from None
    return node


def read_file(path: Path) -> Values:
    return _File(path).section(compose(path), (*settings.EVERY, _DEPLOYMENTS))


def _is_empty(node: yaml.Node | None) -> bool:
    return node is None or node.tag.endswith(":null")


class _File:
    def __init__(self, path: Path) -> None:
        self._path = path

    def section(self, node: yaml.Node | None, allowed: Iterable[Setting]) -> Values:
        known = {setting.name: setting for setting in allowed}
        values: Values = {}
        seen = set()
        for name, key, value in self._entries(node, "", known):
            if name in seen:
                raise self._error(key, f"{_spelled(name)} is given twice: keep one")
            seen.add(name)
            if name not in known:
                raise self._error(key, _unknown(name, known))
            if not _is_empty(value):
                values[name] = self._value(known[name], value)
        return values

    def _entries(
        self, node: yaml.Node | None, prefix: str, known: dict[str, Setting]
    ) -> Iterator[tuple[str, yaml.Node, yaml.Node]]:
        """`poll: {interval: 5s}` and `poll.interval: 5s` are one key; dashes equal underscores."""
        if node is None or _is_empty(node):
            return
        if not isinstance(node, yaml.MappingNode):
            raise self._error(node, f"{prefix.rstrip('.') or 'this'} must hold `key: value` lines")
        for key, value in node.value:
            name = prefix + str(key.value).replace("_", "-")
            if key.tag.endswith(":merge"):
                own = {each.value for each, _ in node.value}
                yield from (e for e in self._entries(value, prefix, known) if e[1].value not in own)
            elif any(other.startswith(f"{name}.") for other in known):
                yield from self._entries(value, f"{name}.", known)
            else:
                yield _PLURALS.get(name, name), key, value

    def _value(self, setting: Setting, node: yaml.Node) -> Any:
        if not setting.many:
            return self._one(setting, node)
        items = node.value if isinstance(node, yaml.SequenceNode) else [node]
        return [self._one(setting, item) for item in items if not _is_empty(item)]

    def _one(self, setting: Setting, node: yaml.Node) -> Any:
        if setting is _DEPLOYMENTS:
            return self._entry(node, settings.NAME, *settings.TARGETS)
        if setting.parse is parse_address and setting is not settings.URL:
            if isinstance(node, yaml.MappingNode):
                extra = (settings.GPUS,) if setting.many else ()
                return self._entry(node, settings.URL, *settings.ACCESS, *extra)
            return {"url": self._scalar(setting, node)}
        value = self._scalar(setting, node)
        return self._path.parent / Path(value).expanduser() if setting.metavar == "FILE" else value

    def _entry(self, node: yaml.Node, required: Setting, *optional: Setting) -> Values:
        values = self.section(node, (required, *optional))
        if required.name not in values:
            raise self._error(node, f"this entry needs a `{required.name}`")
        return values

    def _scalar(self, setting: Setting, node: yaml.Node) -> Any:
        if not isinstance(node, yaml.ScalarNode):
            raise self._error(node, f"{_spelled(setting.name)} takes one value")
        try:
            return setting.parse(node.value)
        except ValueError as error:
            raise self._error(node, f"{_spelled(setting.name)} {error}") from None

    def _error(self, node: yaml.Node, text: str) -> ConfigError:
        return ConfigError(f"{self._path}, line {node.start_mark.line + 1}: {text}")


def _spelled(name: str) -> str:
    return name.replace("-", "_")


def _unknown(name: str, known: Iterable[str]) -> str:
    if name == "api-key":
        return "api_key is not kept in this file: use api_key_file or api_key_env"
    close = get_close_matches(name, known, 1)
    hint = f"did you mean {close[0]}?" if close else f"the keys here are {', '.join(known)}"
    return f"unknown key {_spelled(name)!r}: {_spelled(hint)}"
