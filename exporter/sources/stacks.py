"""Python stacks of other processes, through py-spy, without pausing them."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import msgspec

from exporter.model import Frame, ReadError
from exporter.sources.procfs import Procfs

# Reading a running process can catch it between two frames.
ATTEMPTS = 5


class _Thread(msgspec.Struct):
    frames: list[Frame]
    thread_name: str | None = None


def find_py_spy(launcher: int) -> str | None:
    """SGLang installs py-spy, so the server's own environment has one if ours does not."""
    beside = (Path(sys.executable).parent, Path(Procfs().argv(launcher)[0]).parent)
    folders = (str(folder) for folder in beside if folder.is_absolute())
    found = (shutil.which("py-spy", path=folder) for folder in (None, *folders))
    return next((path for path in found if path and _is_safe_to_run(Path(path))), None)


def _is_safe_to_run(program: Path) -> bool:
    """Anyone can start a process that looks like a server: sudo must not run their file."""
    return program.stat().st_uid in (0, os.getuid(), int(os.environ.get("SUDO_UID", 0)))


def main_stack(py_spy: str, pid: int) -> tuple[Frame, ...]:
    """Innermost frame first."""
    command = [py_spy, "dump", "--nonblocking", "--json", "--pid", str(pid)]
    complaint = "py-spy does not answer"
    for _ in range(ATTEMPTS):
        try:
            done = subprocess.run(command, capture_output=True, timeout=10, check=True)
            threads = msgspec.json.decode(done.stdout, type=list[_Thread])
        except subprocess.CalledProcessError as error:
            complaint = error.stderr.decode(errors="replace").strip().partition("\n")[0]
            if "permission" in complaint.lower():
                raise ReadError("no_permission", "no permission to read it: use sudo") from None
        except (subprocess.TimeoutExpired, msgspec.DecodeError, OSError):
            break
        else:
            # py-spy lists the newest thread first, and names none unless `threading` is loaded.
            main = [thread for thread in threads if thread.thread_name == "MainThread"] or threads[
                -1:
            ]
            if main and main[0].frames:
                return tuple(main[0].frames)
    raise ReadError("failed", complaint)
