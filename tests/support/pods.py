"""Network namespaces joined to ours by veth, as a container runtime makes them.

Use it only inside a namespace of your own, such as `in_own_network` gives.
"""

import os
import subprocess
import sys
from contextlib import contextmanager

import pytest

from tests.support.programs import need, running, until

UNSHARE = ("unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc")


def in_own_network(request):
    """Runs the calling test again in new namespaces, and says whether this is that run."""
    if os.environ.get("OWN_NETWORK"):
        return True
    need("ip")
    if subprocess.run([*UNSHARE, "true"], capture_output=True).returncode:
        pytest.skip("namespaces cannot be made here")
    script = 'ip link set lo up && OWN_NETWORK=1 "$@"'
    words = [
        *UNSHARE,
        "sh",
        "-c",
        script,
        "sh",
        sys.executable,
        "-m",
        "pytest",
        request.node.nodeid,
    ]
    done = subprocess.run(
        [*words, "--tb=short", "-p", "no:cacheprovider"],
        capture_output=True,
        text=True,
        cwd=request.config.rootpath,
    )
    assert done.returncode == 0, done.stdout[-3000:]
    return False


@contextmanager
def pod(name, number, routed=True):
    """Gives the words that run a command in it. Its address is 10.77.NUMBER.2."""
    with running(["unshare", "--net", "sleep", "3600"]) as sandbox:
        until(
            lambda: os.readlink(f"/proc/{sandbox.pid}/ns/net") != os.readlink("/proc/self/ns/net")
        )
        enter, link = ["nsenter", f"--net=/proc/{sandbox.pid}/ns/net"], f"veth{number}"
        steps = [
            f"ip link add {link} type veth peer name eth0 netns {sandbox.pid}",
            *[f"ip address add 10.77.{number}.1/24 dev {link}"] * routed,
            f"ip link set {link} up",
            *(f"{' '.join(enter)} ip link set {each} up" for each in ("lo", "eth0")),
            f"{' '.join(enter)} ip address add 10.77.{number}.2/24 dev eth0",
        ]
        subprocess.run(" && ".join(steps), shell=True, check=True)
        yield [*enter, "env", f"HOSTNAME={name}"]
