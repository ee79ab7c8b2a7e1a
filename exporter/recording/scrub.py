"""Keeps an answer's figures and drops its text, which can be a key, a prompt or a path.

Text is kept only where it is known to be one of SGLang's own words. A label's other values are
replaced by aliases, so that series stay apart.
"""

import json
import re
from collections.abc import Callable, Mapping
from typing import Any

from exporter.signals.settings import kept
from exporter.signals.traffic import GENERATING

_WORD = r"[\w.+:-]{0,64}"
_LABELS = {
    **dict.fromkeys(("le", "gt", "quantile", "pid", "status_code", "priority"), r"[-+\d.e]*|\+Inf"),
    **dict.fromkeys(("tp_rank", "pp_rank", "dp_rank", "moe_ep_rank", "page_size"), r"\d*"),
    **dict.fromkeys(
        (
            *("engine_type", "mode", "stage", "is_streaming", "cache_source", "cache_type"),
            *("storage_backend", "pool", "phase", "category", "component", "forward_mode"),
            *("worker_type", "error_type", "error_code", "streaming", "result"),
        ),
        _WORD,
    ),
    "method": "GET|POST",
    **dict.fromkeys(
        ("endpoint", "path", "route"),
        rf"{GENERATING}|/(metrics/?|health|health_generate|ready|readiness|workers|v1/loads"
        r"|abort_request|(release|resume)_memory_occupation"
        r"|(pause|continue)_generation|update_weights_from_(disk|tensor|distributed|ipc))",
    ),
}
_SAMPLE = re.compile(r"((?:sglang[:_]|smg_|sgl_router_)\w+)(?:\{(.*)\})? +([-+\w.]+)(?: +\d+)?")
_TYPE = re.compile(r"# TYPE (?:sglang[:_]|smg_|sgl_router_)\w+ \w+")
_PAIR = re.compile(r'(\w+)="((?:[^"\\]|\\.)*)"')
_WORDS = {
    *("version", "timestamp", "mode", "disaggregation_mode", "architectures", "worker_type"),
    *("connection_mode", "status", "attention_backend", "speculative_algorithm"),
    "disaggregation_decode_first_token_stream",
}
# Among the launch arguments, a number can be a secret too.
_SIZES = re.compile(r"\w+_(size|rank|tokens|requests|per_dp|steps|slots)|nnodes")
_NESTED = ("internal_states", "architectures")


class Scrubber:
    def __init__(
        self, target_at: Callable[[str], str | None], aliases: Mapping[str, str] = {}
    ) -> None:
        """`target_at` gives the name of the recorded target that has a URL."""
        self._target_at, self._aliases = target_at, dict(aliases)

    def scrub(self, path: str, body: str) -> str:
        if path == "/metrics":
            return "".join(f"{line}\n" for line in map(self._line, body.splitlines()) if line)
        try:
            found = json.loads(body)
            scrubbed = self._json(found, "", path.endswith("_info"))
            if path.endswith("server_info") and isinstance(found, dict):
                settings = kept({name: json.dumps(value) for name, value in found.items()})
                scrubbed |= {name: found[name] for name, _ in settings}
            return json.dumps(scrubbed)
        except (ValueError, RecursionError):
            return ""

    def _line(self, line: str) -> str | None:
        if not (sample := _SAMPLE.fullmatch(line)):
            return line if _TYPE.fullmatch(line) else None
        name, labels, value = sample.groups("")
        pairs = ",".join(f'{k}="{self._label(k, v)}"' for k, v in _PAIR.findall(labels))
        return f"{name}{{{pairs}}} {value}" if pairs else f"{name} {value}"

    def _label(self, name: str, value: str) -> str:
        if re.fullmatch(_LABELS.get(name, ""), value):
            return value
        return (name == "worker" and self._url(value)) or self._alias(value)

    def _alias(self, text: str) -> str:
        return self._aliases.setdefault(text, f"name-{len(self._aliases) + 1}")

    def _url(self, url: str) -> str | None:
        target, rank = self._target_at(url), re.search(r"@\d+$", url)
        return target and f"http://{target}{rank[0] if rank else ''}"

    def _json(self, value: Any, key: str, launch: bool) -> Any:
        """None for what is dropped."""
        if isinstance(value, dict | list) and launch and key not in ("", *_NESTED):
            return None
        if isinstance(value, dict):
            pairs = ((k, self._json(v, k, launch)) for k, v in value.items() if k.isidentifier())
            return {k: v for k, v in pairs if v is not None}
        if isinstance(value, list):
            return [v for v in (self._json(each, key, launch) for each in value) if v is not None]
        if not isinstance(value, str):
            return value if isinstance(value, bool) or not launch or _SIZES.fullmatch(key) else None
        if key in ("url", "urls"):
            return self._url(value)
        if key in ("served_model_name", "model_id"):
            return self._alias(value)
        return value if key in _WORDS and re.fullmatch(_WORD, value) else None
