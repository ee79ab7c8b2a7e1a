"""Reads --config.file into the values that the flags would give."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import yaml

from exporter.config import settings
from exporter.config.address import parse_address
from exporter.config.document import Document, Values
from exporter.config.settings import Setting

_DEPLOYMENTS = Setting("deployments", str, many=True)
_NAME = Setting("name", settings.parse_text)
_URL = Setting("url", parse_address)
_GPUS = Setting("gpus", settings.parse_text, many=True)
_PLURALS = {
    "workers": "worker",
    "prefills": "prefill",
    "decodes": "decode",
    "notify.urls": "notify.url",
}


def read_file(path: Path) -> Values:
    return _ConfigFile(path).read((*settings.EVERY, _DEPLOYMENTS))


class _ConfigFile(Document):
    def canonical(self, name: str) -> str:
        return _PLURALS.get(name, name)

    def unknown(self, name: str, known: Collection[str]) -> str:
        if name == "api-key":
            return "api_key is not kept in this file: use api_key_file or api_key_env"
        return super().unknown(name, known)

    def one(self, setting: Setting, node: yaml.Node) -> Any:
        if setting is _DEPLOYMENTS:
            return self._entry(node, _NAME, *settings.TARGETS, settings.MLA)
        if setting.parse is not parse_address or setting is _URL:
            return super().one(setting, node)
        if isinstance(node, yaml.MappingNode):
            return self._entry(node, _URL, *settings.ACCESS, *([_GPUS] if setting.many else []))
        return {"url": super().one(setting, node)}

    def _entry(self, node: yaml.Node, required: Setting, *optional: Setting) -> Values:
        values = self.section(node, (required, *optional))
        if required.name not in values:
            raise self.error(node, f"this entry needs a `{required.name}`")
        return values
