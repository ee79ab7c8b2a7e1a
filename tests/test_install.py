"""`make test-install`: a new environment outside the checkout, with no development extras."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from exporter import __version__
from tests.support.programs import exporter, get, need, prometheus, until

pytestmark = pytest.mark.install
ROOT = Path(__file__).parent.parent


def run(*words, cwd):
    done = subprocess.run(list(map(str, words)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module", params=["wheel", "git"])
def programs(request, tmp_path_factory):
    """The folder of the installed programs. The git URL gives the last commit."""
    folder = tmp_path_factory.mktemp(request.param)
    run(sys.executable, "-m", "venv", "env", cwd=folder)
    pip, source = folder / "env/bin/pip", f"git+{ROOT.as_uri()}"
    if request.param == "wheel":
        run(pip, "wheel", "--no-deps", ROOT, cwd=folder)
        (source,) = folder.glob("*.whl")
    run(pip, "install", "--no-compile", source, cwd=folder)
    return folder / "env/bin"


def test_it_writes_all_the_provisioning_files(programs, tmp_path):
    run(programs / "python", "-m", "dashboards.build", cwd=tmp_path)
    run(programs / "sglang-dashboards", "--check", cwd=tmp_path)
    written, committed = (
        {p.relative_to(root): p.read_bytes() for p in root.glob("provisioning/**/*.*")}
        for root in (tmp_path, ROOT)
    )
    need_a_clone = {"compose", "helm"}
    assert written == {p: data for p, data in committed.items() if need_a_clone.isdisjoint(p.parts)}
    run(need("promtool"), "check", "config", "provisioning/prometheus/prometheus.yml", cwd=tmp_path)


def test_the_demo_is_served_watched_waited_for_and_reported_on(programs, tmp_path):
    program = programs / "sglang-exporter"
    assert run(program, "--version", cwd=tmp_path).split()[1] == __version__
    quick = ("--poll.interval", "0.5")
    with exporter(tmp_path, "demo", *quick, program=[program]) as demo:
        until(lambda: demo.output().sum("generated_tokens_total"))
        assert "This is a recording" in get(demo.url)
        status = json.loads(run(program, "status", demo.address, "--json", cwd=tmp_path))
        workers = [f"--worker={worker['worker']}" for worker in status["workers"]]
        assert "serving after" in run(program, "wait", *workers, "--timeout=60", cwd=tmp_path)
        with (
            exporter(tmp_path, *workers, *quick, program=[program]) as served,
            prometheus(tmp_path, {"exporter": ("1s", [served.address])}) as database,
        ):
            until(lambda: database.value("sum(count_over_time(sglx_worker_up[5m])) > 30"))
            report = (programs / "sglang-report", "--prometheus", database.url, "--since", "5m")
            for name in ("report.md", "report.html"):
                run(*report, "--out", name, cwd=tmp_path)
                assert "tokens were generated" in (tmp_path / name).read_text()
    assert (tmp_path / "report-charts/decode.svg").exists()


def test_it_takes_logins(programs, tmp_path):
    (tmp_path / "web.yml").write_text(f"basic_auth_users: {{me: $2y$04${'e' * 53}}}")
    flags = ("--worker", "127.0.0.1:1", "--web.config.file", "web.yml")
    program = [programs / "sglang-exporter"]
    with (
        exporter(tmp_path, *flags, program=program, protected=True) as served,
        pytest.raises(OSError, match="401"),
    ):
        get(served.url)
