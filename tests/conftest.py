import pytest
from hypothesis import settings

from exporter.sources.http import open_session
from tests.support.rig import Rig
from tests.support.stub import Stub

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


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
