"""Builds and drives standin.c, and describes the cards that it plays.

h100.json is from one real H100 80GB: one sweep under each load, and how long each call took over 36
sweeps. Every other card is that one, changed as NVML's documentation and users' reports suggest.
"""

import ctypes
import json
import shutil
import subprocess
from collections import Counter
from contextlib import contextmanager
from enum import Enum
from pathlib import Path
from unittest.mock import patch

import pynvml

HERE = Path(__file__).parent
RECORDED = json.loads((HERE / "h100.json").read_text())
LIBRARY = "libnvidia-ml.so.1"
SYSTEM = -1
UINT, ULONGLONG = 1, 3  # value types of a field
NO_VALUE = 2**64 - 1


class Fault(Enum):
    HANG = -1
    UNINITIALIZED = 1
    NOT_SUPPORTED = 3
    NO_PERMISSION = 4
    NO_DRIVER = 9
    NO_FUNCTION = 13
    LOST = 15
    MISMATCH = 18
    UNKNOWN = 999


def h100(load="idle"):
    unrecorded = {"Handle": [], "RegisterEvents": [], "GpmSampleGet": []}
    return RECORDED["always"] | RECORDED["loads"][load] | {"GpmSupport": 1} | unrecorded


def rtx_pro_6000(load="idle"):
    return {key: value for key, value in h100(load).items() if not key.startswith("Gpm")} | {
        "Name": "NVIDIA RTX PRO 6000 Blackwell Server Edition",
        "MemoryInfo": [96 * 2**30, 2**29, 93 * 2**30, 5 * 2**29],
        "EnforcedPowerLimit": 600_000,
        "Field:82": [UINT, 0],
        "GpmSupport": 0,
    }


def build(compiler, folder):
    # Without a soname, or a later search for the real library would find this one, once loaded.
    flags = ["-shared", "-fPIC", "-Wall", "-o", folder / LIBRARY]
    subprocess.run([compiler, HERE / "standin.c", *flags, "-ldl"], check=True)
    return folder / LIBRARY


class Nvml:
    """A copy of the library with its own state. A card maps keys to values, or to a Fault."""

    def __init__(self, library, folder):
        self.folder, self._library = folder, library
        self.cards, self.delays_ms = [], {}
        self._changes, self._xids, self._version = {}, [], 0
        folder.mkdir()
        (folder / "calls").touch()
        self.install()
        self.plug()

    def install(self):
        Path(shutil.copy(self._library, self.folder / "new")).replace(self.folder / LIBRARY)

    def uninstall(self):
        """An empty file, so that the loader does not go on to this machine's own library."""
        (self.folder / LIBRARY).write_bytes(b"")

    @contextmanager
    def loaded(self):
        """Points this process's pynvml at the stand-in, and leaves it as it was."""
        with patch.multiple(
            pynvml,
            CDLL=lambda name: ctypes.CDLL(str(self.folder / name)),
            nvmlLib=None,
            _nvmlLib_refcount=0,
            _nvmlGetFunctionPointer_cache={},
        ):
            yield self

    def plug(self, *cards):
        self.cards = [card | {"UUID": f"GPU-{number}"} for number, card in enumerate(cards)]
        self._write()

    def change(self, card, changes):
        self._changes.setdefault(card, {}).update(changes)
        self._write()

    def fail(self, card, fault, but=()):
        self.change(card, {key: fault for key in self._answers()[card] if key not in but})

    def heal(self):
        self._changes.clear()
        self._write()

    def xid(self, card, code):
        self._xids += [card, code]
        self._write()

    def calls(self):
        lines = (self.folder / "calls").read_text().splitlines()
        return Counter(line.partition("/")[2] for line in lines)

    def _answers(self):
        plain = ("Count", "Shutdown", "EventSetCreate", "EventSetFree")
        system = {key: [] for key in (*plain, "GpmSampleAlloc", "GpmSampleFree")} | {
            "Init": list(range(len(self.cards))),
            "DriverVersion": RECORDED["driver"],
            "EventSetWait": self._xids,
        }
        return {SYSTEM: system} | dict(enumerate(self.cards))

    def _write(self):
        self._version += 1
        lines = [str(self._version)]
        for card, answers in self._answers().items():
            for key, answer in (answers | self._changes.get(card, {})).items():
                code, values = (answer.value, []) if isinstance(answer, Fault) else (0, answer)
                text = " ".join(map(str, values)) if isinstance(values, list) else values
                lines.append(f"{card}/{key} {code} {self.delays_ms.get(key, 0) * 1000:.0f} {text}")
        (self.folder / "new").write_text("\n".join(lines) + "\n", encoding="latin-1")
        (self.folder / "new").replace(self.folder / "state")
