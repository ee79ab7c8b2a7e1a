"""The exporter under each manifest's own restrictions, and the probes of those manifests."""

import io
import json
import os
import shlex
import subprocess
import zipfile
from typing import NamedTuple

import pytest
import yaml

from exporter.sources.memory import cgroup_memory
from tests.fleet.test_helm import IMAGE, PROVISIONING, rendered
from tests.incidents.test_process import frozen, nccl_port, ranks
from tests.support.pods import in_own_network, pod
from tests.support.programs import EXPORTER, exporter, get, get_bytes, need, running, until
from tests.test_provisioning import run

QUICK = ("--poll.interval", 0.2, "--state.hung-after", 2, "--state.startup-hung-after", 3)
# It keeps the right to read this Python, wherever that is installed.
ANOTHER_USER = (
    *("setpriv", "--reuid=1234", "--regid=1234", "--clear-groups"),
    *("--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"),
)


class Restrictions(NamedTuple):
    user: int
    capabilities: list[str]
    read_only: bool
    own_cgroups: bool

    @classmethod
    def of_container(cls, container):
        context = container["securityContext"]
        assert context["capabilities"]["drop"] == ["ALL"]
        added, read_only = context["capabilities"]["add"], context["readOnlyRootFilesystem"]
        return cls(context["runAsUser"], added, read_only, True)

    def around(self, state):
        """The words that run the exporter so. Only `state` can be written."""
        mounts = f"mount --bind {state} {state}"
        for place in ("/", "/tmp", "/var/tmp", os.path.expanduser("~")) if self.read_only else ():
            mounts += f" && (! mountpoint -q {place} || mount -o remount,bind,ro {place})"
        kept = "".join(f",+{name.lower()}" for name in self.capabilities)
        return [
            *("unshare", "--mount", *["--cgroup"] * self.own_cgroups),
            *("sh", "-c", f'{mounts} && cd / && exec "$@"', "sh"),
            *("setpriv", f"--reuid={self.user}", f"--bounding-set=-all{kept}", "--no-new-privs"),
            *("env", "HOME=/nowhere", "PATH=/usr/bin:/bin", *EXPORTER),
        ]


def compose():
    service = json.loads(run("docker-compose", "config", "--format", "json").stdout)["services"]
    own = service["exporter"]
    assert (own["cap_drop"], own["pid"]) == (["ALL"], "host")
    user = int(own["user"].partition(":")[0])
    return Restrictions(user, own["cap_add"], own["read_only"], own["cgroup"] != "host")


def daemon_set():
    spec = rendered(IMAGE)["DaemonSet"][0]["spec"]["template"]["spec"]
    assert spec["hostPID"]
    return Restrictions.of_container(spec["containers"][0])


def sidecar():
    spec = yaml.safe_load((PROVISIONING / "kubernetes/sidecar.yaml").read_text())
    assert spec["spec"]["template"]["spec"]["shareProcessNamespace"]
    return Restrictions.of_container(spec["spec"]["template"]["spec"]["containers"][0])


def leader_worker_set():
    patch = yaml.safe_load((PROVISIONING / "kubernetes/sidecar-lws.yaml").read_text())
    return Restrictions.of_container(patch[0]["value"])


@pytest.mark.parametrize("manifest", [compose, daemon_set, sidecar, leader_worker_set])
def test_it_sees_another_users_hung_start_and_its_stacks_and_writes_a_report(
    manifest, launch, tmp_path
):
    may = subprocess.run(["unshare", "--mount", *ANOTHER_USER, "true"], capture_output=True)
    if may.returncode:
        pytest.skip("only root can confine a program so")
    (state := tmp_path / "state").mkdir()
    with exporter(tmp_path, *QUICK, program=manifest().around(state)) as watching:
        server = launch("spinning", wrapper=ANOTHER_USER)
        until(lambda: watching.worker(server.address).get("state") == "hung", 30)
        (record,) = until(
            lambda: [
                each
                for each in watching.incidents()
                if each["incident"]["cause"]["subject"] == server.address
            ]
        )

        def stacks():
            whole = get_bytes(f"{watching.url}/api/incidents/{record['id']}.zip")
            with zipfile.ZipFile(io.BytesIO(whole)) as files:
                return [files.read(name) for name in files.namelist() if "stacks" in name]

        assert b"stuck_in_a_collective" in until(stacks)[0]
        assert "<h1>SGLang report" in get(f"{watching.url}/report?range=5m")


@pytest.mark.parametrize(
    ("membership", "own"),
    [
        ("0::/../cri-b.scope", ""),  # beside a sidecar
        ("0::/../../pod2.slice/cri-b.scope", ""),  # beside a node's exporter
        (
            "0::/../../pod2.slice/cri-b.scope",
            "kubepods.slice/burstable.slice/pod2.slice/cri-b.scope",
        ),
        ("0::/docker/b", ""),
    ],
)
def test_a_containers_limit_is_its_own_and_never_the_exporters(tmp_path, membership, own):
    for folder, limit in ((tmp_path / "ours", 384), (tmp_path / "theirs" / own, 1000)):
        folder.mkdir(parents=True)
        (folder / "memory.max").write_text(f"{limit}\n")
        (folder / "memory.current").write_text("300\n")
        (folder / "memory.stat").write_text("inactive_file 100\n")
    assert cgroup_memory(membership, tmp_path / "theirs", tmp_path / "ours") == (1000, 200)
    assert cgroup_memory(membership, tmp_path / "unseen", tmp_path / "ours") == (None, None)


NCCL = """
import socket
with socket.create_server(("127.0.0.1", %s)) as server:
    while line := (file := server.accept()[0].makefile("rwb", 0)).readline():
        file.write(b"OK\\n"), file.readline(), file.write(b"of the pod"), file.close()
"""


def test_under_a_nodes_exporter_a_pods_probe_fails_for_its_own_hang_alone(
    request, launch, tmp_path
):
    if not in_own_network(request):
        return
    spec = yaml.safe_load((PROVISIONING / "kubernetes/worker.yaml").read_text())["spec"]
    probe = spec["template"]["spec"]["containers"][0]["livenessProbe"]["exec"]["command"]
    with (
        pod("a", 1) as first,
        pod("b", 2) as second,
        nccl_port() as another_workers,
        running([*first, EXPORTER[0], "-c", NCCL % another_workers.partition(":")[2]]),
        running([*EXPORTER, *QUICK, "--web.listen-address=:10930", "--storage.path", tmp_path]),
    ):

        def passes(inside, number):
            env = os.environ | {"NODE_IP": f"10.77.{number}.1", "POD_IP": f"10.77.{number}.2"}
            return subprocess.run([*inside, *probe], env=env).returncode == 0

        everywhere = ("serving", "--host", "0.0.0.0")
        server = launch(*everywhere, port=30000, wrapper=first, nccl=another_workers)
        launch(*everywhere, port=30000, wrapper=second)
        until(lambda: get("http://127.0.0.1:10930/-/workers/ready").count("idle") == 2)
        assert passes(first, 1)
        with frozen(ranks(server)[0]):
            until(lambda: not passes(first, 1))
            assert passes(second, 2)
    assert "of the pod" in next(tmp_path.rglob("nccl.txt")).read_text()


@pytest.mark.parametrize(("init", "ends"), [("docker-init", True), ("systemd", False)])
def test_composes_health_check_ends_only_a_container_of_its_own(tmp_path, init, ends):
    unshare = ("unshare", "--map-root-user", "--pid", "--fork", "--kill-child", "--mount-proc")
    if subprocess.run([*unshare, "true"], capture_output=True).returncode:
        pytest.skip("namespaces cannot be made here")
    words = ("-f", "provisioning/compose/worker.yml", "config", "--format", "json")
    (service,) = json.loads(run("docker-compose", *words).stdout)["services"].values()
    assert (service["init"], service["restart"]) == (True, "unless-stopped")
    (tmp_path / init).symlink_to(need("sh"))
    (tmp_path / "curl").write_text("#!/bin/sh\necho fail")
    (tmp_path / "curl").chmod(0o755)
    check = shlex.quote(service["healthcheck"]["test"][1])
    script = f"sleep 2 & sh -c {check}; wait $!"
    env = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    done = subprocess.run([*unshare, tmp_path / init, "-c", script], env=env)
    assert done.returncode == (137 if ends else 0)


def test_on_gke_the_driver_is_mounted_and_no_runtime_is_asked_for():
    kinds = rendered(IMAGE, "driverPath=/home/kubernetes/bin/nvidia")
    spec = kinds["DaemonSet"][0]["spec"]["template"]["spec"]
    (container,) = spec["containers"]
    mount = next(each for each in container["volumeMounts"] if each["name"] == "driver")
    assert {"name": "LD_LIBRARY_PATH", "value": f"{mount['mountPath']}/lib64"} in container["env"]
    assert {"name": "driver", "hostPath": {"path": "/home/kubernetes/bin/nvidia"}} in spec[
        "volumes"
    ]
    # Kubernetes refuses a privileged container that may not gain privileges.
    assert container["securityContext"].keys() & {"privileged", "allowPrivilegeEscalation"} == {
        "privileged"
    }
    assert "runtimeClassName" not in spec
