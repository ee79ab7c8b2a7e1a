"""A model's weight files, and which of them a scheduler has open."""

import os
from contextlib import suppress
from pathlib import Path

from exporter.model import Server, Weights
from exporter.sources.procfs import Procfs

# SGLang loads the first of these kinds that the folder has.
_KINDS = ("*.safetensors", "*.gguf", "*.bin", "*.pt")
# Weights are looked for only while this many bytes are read between two scans.
READING = 8 * 2**20


class WeightFiles:
    def __init__(self, proc: Procfs) -> None:
        self._proc = proc
        self._read: dict[tuple[int, int], float] = {}
        self._sizes: dict[tuple[int, int], dict[str, float]] = {}

    def keep_only(self, servers: list[Server]) -> None:
        alive = {server.identity for server in servers}
        self._read = {key: read for key, read in self._read.items() if key in alive}
        self._sizes = {key: sizes for key, sizes in self._sizes.items() if key in alive}

    def look(self, server: Server, model_path: str) -> Weights | None:
        tree, key = server.tree, server.identity
        if not (tree and tree.schedulers and model_path):
            return None
        before, self._read[key] = self._read.get(key, 0.0), tree.scheduler_read + tree.mapped
        if abs(self._read[key] - before) < READING:
            return None
        # A listing stands only once a file of it is being loaded: until then a download may go on.
        sizes = self._sizes.get(key) or self._listing(server.pid, model_path)
        opened = self._opened(tree.schedulers[0].pid) & sizes.keys() if sizes else set()
        if opened:
            self._sizes[key] = sizes
        return Weights(sum(sizes.values()), {name: sizes[name] for name in opened})

    def _listing(self, pid: int, model_path: str) -> dict[str, float]:
        """By the name that a process sees, which in Hugging Face's cache is a link's target."""
        with suppress(OSError, ValueError):
            model = self._inside(pid, model_path)
            if not model.exists():
                snapshots = self._hub(pid) / f"models--{model_path.replace('/', '--')}/snapshots"
                model = max(snapshots.iterdir(), key=os.path.getmtime)
            kinds = (list(model.glob(kind)) for kind in _KINDS)
            files = [model] if model.is_file() else next(filter(None, kinds), [])
            return {(f.readlink() if f.is_symlink() else f).name: f.stat().st_size for f in files}
        return {}

    def _inside(self, pid: int, path: str) -> Path:
        return self._proc.root / f"{pid}/{'root' if path.startswith('/') else 'cwd'}/{path}"

    def _hub(self, pid: int) -> Path:
        hub, home, user = (self._proc.variable(pid, n) for n in ("HF_HUB_CACHE", "HF_HOME", "HOME"))
        return self._inside(pid, hub or f"{home or f'{user}/.cache/huggingface'}/hub")

    def _opened(self, pid: int) -> set[str]:
        paths = self._proc.read(pid, "maps").splitlines()
        with suppress(OSError):
            for link in (self._proc.root / f"{pid}/fd").iterdir():
                with suppress(OSError):
                    paths.append(os.readlink(link))
        return {path.rpartition("/")[2] for path in paths}
