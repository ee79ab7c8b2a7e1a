"""A YAML file of settings, read so that each complaint has its line and repeats no secret."""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import yaml

from exporter import yamlfile
from exporter.config.settings import ConfigError, Setting

Values = dict[str, Any]
Entry = tuple[str, yaml.Node, yaml.Node]  # a name, its key and its value


class Document:
    """Works on YAML's nodes, not its values: every scalar stays text, quoted or not."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.blank: set[str] = set()  # keys given without a value

    def read(self, allowed: Iterable[Setting]) -> Values:
        try:
            text = self.path.read_bytes()
            if key := re.search(rb"(?m)^[ -]*[\w.-]+:\xc2\xa0", text):  # pasted from a web page
                line = text.count(b"\n", 0, key.start()) + 1
                raise ConfigError(f"{self.path}, line {line}: a no-break space follows the key")
            # YAML allows a tab before a comment or a line's end; PyYAML does not.
            root = yamlfile.compose(re.sub(rb"(?m)\t[ \t]*(?=#|\r?$)", b" ", text))
            return self.section(root, allowed)
        except OSError as error:
            raise ConfigError(f"cannot read {self.path}: {error.strerror}") from None
        except yaml.MarkedYAMLError as error:
            raise ConfigError(f"{self.path}, {_complaint(error, text)}") from None
        except yamlfile.TooLarge:
            most = f"over {yamlfile.MOST_VALUES:,} values, with its aliases written out"
            raise ConfigError(f"{self.path} has {most}: use fewer aliases") from None
        except yaml.YAMLError:
            raise ConfigError(f"{self.path} is not text: save it as UTF-8") from None
        except RecursionError:
            raise ConfigError(f"{self.path} refers to itself, or is nested too deeply") from None

    def section(self, node: yaml.Node | None, allowed: Iterable[Setting]) -> Values:
        known = {setting.name: setting for setting in allowed}
        values: Values = {}
        seen = set()
        for name, key, value in self._entries(node, "", known):
            if name in seen:
                raise self.error(key, f"{spelled(name)} is given twice: keep one")
            seen.add(name)
            if name not in known:
                raise self.error(key, self.unknown(name, known))
            if _is_empty(value):
                self.blank.add(name)
            elif known[name].many:
                items = value.value if isinstance(value, yaml.SequenceNode) else [value]
                values[name] = [self.one(known[name], i) for i in items if not _is_empty(i)]
            else:
                values[name] = self.one(known[name], value)
        return values

    def one(self, setting: Setting, node: yaml.Node) -> Any:
        if not isinstance(node, yaml.ScalarNode):
            raise self.error(node, f"{spelled(setting.name)} takes one value")
        try:
            value = setting.parse(node.value)
        except ValueError as error:
            raise self.error(node, f"{spelled(setting.name)} {error}") from None
        is_path = setting.metavar in ("FILE", "FOLDER")
        return self.path.parent / os.path.expanduser(value) if is_path else value

    def canonical(self, name: str) -> str:
        return name

    def unknown(self, name: str, known: Collection[str]) -> str:
        # A missing space makes one key of a name and its value, which may be a secret.
        name, *rest = re.split(r"[^\w.-]", name, maxsplit=1)
        if rest:
            return f"cannot read the key that begins with {spelled(name)!r}: write `key: value`"
        close = get_close_matches(name, known, 1)
        hint = f"did you mean {close[0]}?" if close else f"the keys here are {', '.join(known)}"
        return f"unknown key {spelled(name)!r}: {spelled(hint)}"

    def error(self, node: yaml.Node, text: str) -> ConfigError:
        return ConfigError(f"{self.path}, line {node.start_mark.line + 1}: {text}")

    def _entries(
        self, node: yaml.Node | None, prefix: str, known: Collection[str]
    ) -> Iterator[Entry]:
        """`poll: {interval: 5s}` and `poll.interval: 5s` are one key; dashes equal underscores."""
        if node is None or _is_empty(node):
            return
        if not isinstance(node, yaml.MappingNode):
            what = spelled(prefix.rstrip(".")) or "this"
            raise self.error(node, f"{what} must hold `key: value` lines")
        sections = set()
        for key, value in node.value:
            name = prefix + str(key.value).replace("_", "-")
            if key.tag.endswith(":merge"):
                own = [each.value for each, _ in node.value]
                yield from (e for e in self._entries(value, prefix, known) if e[1].value not in own)
            elif any(other.startswith(f"{name}.") for other in known):
                if name in sections:
                    raise self.error(key, f"{spelled(name)} is given twice: join the two")
                sections.add(name)
                yield from self._entries(value, f"{name}.", known)
            else:
                yield self.canonical(name), key, value


def spelled(name: str) -> str:
    return name.replace("-", "_")


def _is_empty(node: yaml.Node) -> bool:
    return node.tag.endswith(":null")


def _complaint(error: yaml.MarkedYAMLError, text: bytes) -> str:
    """YAML's own text quotes the line, or a word of it, which may be a key."""
    number = error.problem_mark.line if error.problem_mark else 0
    problem = re.sub(r" '[^'<]{3,}'", "", error.problem or "")
    if problem.startswith("but "):
        problem = f"{error.context}, {problem}"
    line = b"".join(text.splitlines()[number : number + 1])
    if re.search(rb"\[[\da-fA-F]*:[\w:.%]*\]", line):
        problem = "put quotes around an IPv6 address"
    return f"line {number + 1}: not valid YAML: {problem}"
