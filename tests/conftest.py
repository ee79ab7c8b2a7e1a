import asyncio
import os
import sys
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import settings

from exporter.sources.http import open_session
from tests.support.programs import free_port, running
from tests.support.rig import Rig
from tests.support.stub import Stub
from tests.support.whole import Whole

STANDIN = Path(__file__).parent / "support" / "standin"
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def _own_storage(tmp_path_factory):
    """No exporter that a test starts may write to the user's home."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        patch.delenv("STATE_DIRECTORY", raising=False)
        yield


@pytest.fixture
async def rig():
    """Makes a Rig from command-line flags."""
    made = []
    async with open_session() as session:

        def make(*flags, **sources):
            made.append(Rig(session, *flags, **sources))
            return made[-1]

        yield make
        for each in made:
            each.monitor.close()


@pytest.fixture
async def stub():
    """Makes and starts a Stub."""
    made = []

    async def make(routes=None, **options):
        made.append(await Stub(routes, **options).start())
        return made[-1]

    yield make
    for each in made:
        await each.stop()


@pytest.fixture
def watch(rig, stub):
    """Serves a made-up page and takes the first poll of it."""

    async def make(page, *flags, routes=None, flag="--worker", patience=10):
        served = await stub({"/metrics": page, **(routes or {})})
        watching = rig(flag, served.address, *flags)
        watching.stub, watching.patience = served, patience
        await watching.poll()
        return watching

    return make


@pytest.fixture
def deploy(rig, stub):
    async def make(*workers):
        for worker in workers:
            worker.stub = await stub(worker.routes)
        watching = rig(*(word for w in workers for word in ("--worker", w.stub.address)))
        await watching.poll()
        return watching

    return make


@pytest.fixture
async def whole(stub, tmp_path):
    """Serves these workers, and starts a Whole on them. Its first poll is at EPOCH + 5."""
    made = []
    async with open_session() as session:

        async def make(*workers, flags=(), host=None, found=False):
            for worker in workers:
                worker.stub = await stub(worker.routes)
            given = [] if found else [f"--worker={worker.stub.address}" for worker in workers]
            made.append(it := Whole(session, tmp_path / "exporter", *given, *flags).start())
            it.host = host() if host else it.host
            await it.poll()
            return it

        yield make
        for each in made:
            await (each.stop() if each.rig else asyncio.sleep(0))


@pytest.fixture
def launch(tmp_path):
    """Starts a stand-in server as people start SGLang."""
    with ExitStack() as stack:

        def start(phase, *flags, port=None, wrapper=(), nccl=None):
            port = port or free_port()
            file = tmp_path / f"phase-{port}"
            file.write_text(phase)
            words = [*wrapper, sys.executable, "-m", "sglang.launch_server", "--port", port, *flags]
            env = os.environ | {"PYTHONPATH": str(STANDIN), "PHASE": str(file)}
            env |= {"NCCL_RAS_ADDR": nccl} if nccl else {"NCCL_RAS_ENABLE": "0"}
            process = stack.enter_context(running(words, env=env))
            return SimpleNamespace(
                process=process, port=port, address=f"127.0.0.1:{port}", enter=file.write_text
            )

        yield start
