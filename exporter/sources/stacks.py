"""Python stacks of other processes, through py-spy, without pausing them."""

import shutil
import subprocess
import sysconfig

import msgspec

from exporter.model import Frame, ReadError

# Reading a running process can catch it between two frames.
ATTEMPTS = 5


class _Thread(msgspec.Struct):
    frames: list[Frame]
    thread_name: str | None = None


def find_py_spy() -> str | None:
    """It is installed with the exporter. A server's own copy is never run: anyone can start a
    process that looks like a server."""
    return shutil.which("py-spy") or shutil.which("py-spy", path=sysconfig.get_path("scripts"))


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
