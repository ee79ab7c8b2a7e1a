"""Reads YAML whose aliases cannot make it huge. A few hundred bytes can stand for gigabytes."""

from functools import cache

import yaml

MOST_VALUES = 200_000


class TooLarge(yaml.YAMLError):
    pass


def compose(text: str | bytes) -> yaml.Node | None:
    @cache
    def values_in(node: yaml.Node) -> int:
        if isinstance(node, yaml.MappingNode):
            return sum(values_in(key) + values_in(value) for key, value in node.value) + 1
        return sum(map(values_in, node.value)) + 1 if isinstance(node, yaml.SequenceNode) else 1

    root: yaml.Node | None = yaml.compose(text, yaml.SafeLoader)
    if root and values_in(root) > MOST_VALUES:
        raise TooLarge
    return root


def load(text: str) -> object:
    return yaml.safe_load(text) if compose(text) else None
