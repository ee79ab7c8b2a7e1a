import pytest

from exporter.sources.nvml.driver import Driver
from tests.gpu.standin import Nvml, build
from tests.support.programs import need


@pytest.fixture(scope="session")
def library(tmp_path_factory):
    return build(need("cc"), tmp_path_factory.mktemp("standin"))


@pytest.fixture
def nvml(library, tmp_path):
    with Nvml(library, tmp_path / "nvml").loaded() as standin:
        yield standin


@pytest.fixture
def driver(nvml):
    return Driver()


@pytest.fixture
async def poll(rig, driver):
    """Polls so many times, and gives /metrics as it is after the last."""
    monitor = rig(sweep=driver.sweep)

    async def poll(times=1):
        for _ in range(times):
            output = await monitor.poll()
        return output

    return poll
