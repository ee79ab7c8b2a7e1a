"""Recognises SGLang's command lines. Only the flags named here are read: others hold secrets."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import PurePath
from typing import Any
from zlib import crc32

from exporter.model import Role, Setup
from exporter.sources.info import MODES, with_sizes
from exporter.sources.page import MAX_LABEL
from exporter.words import without_secrets

_DYNAMO = ("dynamo.sglang",)
_WORKERS = {("sglang.launch_server",), ("sglang", "serve"), ("sglang.cli.main", "serve"), _DYNAMO}
_ROUTERS = re.compile(
    r"(sglang|smg)::router|(sglang_router|smg)(\.(launch_router|launch_server|cli))?"
    r"|sglang-router|sgl-model-gateway"
)
_SWITCHES = ("skip-server-warmup", "grpc-mode", "smg-grpc-mode", "encoder-only", "use-ray")
_FLAGS = (
    *("host", "port", "config", "node-rank", "disaggregation-mode", "ssl-certfile"),
    *("model-path", "served-model-name", "tp-size", "dp-size", "pp-size"),
    *("tensor-parallel-size", "data-parallel-size", "pipeline-parallel-size", *_SWITCHES),
    *("attn-dp-size", "attention-data-parallel-size", "enable-dp-attention", "nnodes"),
    *("dist-init-addr", "nccl-init-addr", "api-key"),
)
_INCIDENTAL = re.compile(r"host|(.*-)?(port|addr|key|seed|gpu-id)|config")
_SIZES = {"tp": "tensor", "dp": "data", "pp": "pipeline", "attn-dp": "attention-data"}


@dataclass(frozen=True)
class Launch:
    is_router: bool
    host: str = "127.0.0.1"
    port: int | None = None  # None where the command line does not settle it
    setup: Setup = Setup()
    follower: bool = False
    grpc: bool = False
    tls: bool = False
    encoder: bool = False
    dynamo: bool = False  # it has none of SGLang's HTTP API, and its port is in the environment
    ray: bool = False  # its schedulers are not its children
    node: int = 0
    model_path: str = field(default="", repr=False)
    rendezvous: str = ""  # where the nodes of one worker meet
    recipe: int | None = None
    key: str | None = field(default=None, repr=False)  # None if its arguments are overwritten

    @property
    def first_node(self) -> str | None:
        """Of a follower. In a LeaderWorkerSet, a name's first part is the leader's pod."""
        found = re.match(r"(?:tcp://)?([\d.]{7,15}(?=:)|[\w-]{1,63})[\w.-]*:\d+$", self.rendezvous)
        return found[1] if found and self.follower else None


def recognise(argv: Sequence[str], read_config: Callable[[str], Any]) -> Launch | None:
    """Wrappers such as sudo, timeout or a shell are not servers: their child is."""
    program, *arguments = _program(argv)
    if _ROUTERS.fullmatch(program):
        return Launch(is_router=True)
    if program == "sglang::server":  # started by a router, with its arguments overwritten
        return Launch(is_router=False)
    words = next((w for w in _WORKERS if (program, *arguments)[: len(w)] == w), None)
    if words is None or {"-h", "--help"} & set(arguments):
        return None
    arguments = arguments[len(words) - 1 :]
    flags, given = _flags(arguments), []
    if arguments and not arguments[0].startswith("-"):
        flags.setdefault("model-path", arguments[0])
    config = read_config(flags["config"]) if "config" in flags else {}
    if isinstance(config, dict):
        given = [f"--{key}={value}" for key, value in config.items() if _is_set(value)]
        flags = {"port": "30000"} | _flags(given) | flags
    launch = replace(_worker(flags), recipe=_recipe([*arguments, *given]))
    if words == _DYNAMO:
        setup = replace(launch.setup, skips_warmup=True)
        return replace(launch, host="0.0.0.0", port=None, setup=setup, dynamo=True)
    return launch


def _recipe(arguments: Sequence[str]) -> int:
    """A checksum of all the settings, in any order, but for those that only say where it runs."""
    settings = (each.replace("=", " ").split() for each in f" {' '.join(arguments)}".split(" --"))
    kept = sorted(words for words in settings if words and not _INCIDENTAL.fullmatch(words[0]))
    return crc32(ascii(kept).encode())


def _is_set(value: object) -> bool:
    return isinstance(value, str | int) and bool(value)


def _program(argv: Sequence[str]) -> list[str]:
    """The module or script that runs, and its arguments."""
    name = PurePath(argv[0]).name if argv else ""
    if not re.fullmatch(r"python[\d.]*t?", name):
        return [name.strip(), *argv[1:]]
    words = iter(argv[1:])
    for word in words:
        if word in ("-X", "-W"):
            next(words, None)
        elif module := re.fullmatch(r"-[A-Za-z]*?m(.*)", word):
            return [module[1] or next(words, ""), *words]
        elif word == "-c":
            break
        elif not word.startswith("-"):
            script = PurePath(word)
            is_module = script.suffix == ".py"
            return [f"{script.parent.name}.{script.stem}" if is_module else script.name, *words]
    return [""]


def _flags(arguments: Sequence[str]) -> dict[str, str]:
    """As SGLang's parser reads them: a prefix will do, and the last occurrence wins."""
    flags = {}
    for word, following in zip(arguments, [*arguments[1:], ""], strict=False):
        prefix, equals, value = word.removeprefix("--").partition("=")
        names = [name for name in _FLAGS if name.startswith(prefix)]
        if word.startswith("--") and len(names) == 1:
            flags[names[0]] = value if equals else following
    return flags


def _worker(flags: dict[str, str]) -> Launch:
    port = flags.get("port", "")
    tp, dp, pp, attn_dp = (
        whole_number(flags.get(f"{short}-size") or flags.get(f"{long}-parallel-size", "1"))
        for short, long in _SIZES.items()
    )
    model = flags.get("served-model-name") or flags.get("model-path")
    setup = Setup(
        # Without a port, a config file could not be read, and it may hold more.
        role=MODES.get(flags.get("disaggregation-mode", ""), Role.UNIFIED if port else None),
        model=without_secrets(model)[:MAX_LABEL] if model else None,
        skips_warmup="skip-server-warmup" in flags if port else None,
        nodes=whole_number(flags.get("nnodes", "1")) if port else None,
    )
    return Launch(
        is_router=False,
        host=flags.get("host") or "127.0.0.1",
        port=whole_number(port),
        setup=with_sizes(setup, tp, dp, pp, attn_dp, "enable-dp-attention" in flags),
        follower=flags.get("node-rank", "0") != "0",
        grpc="grpc-mode" in flags or "smg-grpc-mode" in flags,
        tls="ssl-certfile" in flags,
        encoder="encoder-only" in flags,
        ray="use-ray" in flags,
        node=whole_number(flags.get("node-rank", "")) or 0,
        model_path=flags.get("model-path", ""),
        rendezvous=flags.get("dist-init-addr") or flags.get("nccl-init-addr", ""),
        key=flags.get("api-key", ""),
    )


def whole_number(text: str) -> int | None:
    """A port or a size."""
    return int(text) if re.fullmatch(r"[0-9]{1,5}", text) and 0 < int(text) < 2**16 else None
