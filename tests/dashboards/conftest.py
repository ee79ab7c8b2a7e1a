import asyncio
from types import SimpleNamespace

import pytest

from tests.dashboards.history import EPOCH, Scene, stored
from tests.support.captures import FOLDER

PLANTED = FOLDER / "scenes" / "1.0.1-pd.jsonl.xz"


async def record():
    """More than five minutes apart."""

    def scene(n):
        return Scene(EPOCH + 780 * n + 180 * bool(n))

    return {
        "life": await scene(0).play("1.0.1-pd", 0, 595, "--state.hung-after", 15),
        "split": await scene(1).play("1.0.1-pd", 84, 189, split=True),
        "unified": await scene(2).play("1.0.1-unified", 77, 192),
        "old": await scene(3).play("0.5.12-pd", 72, 127, gpus=None),
        "faulty": await scene(4).play("1.0.1-pd", 90, 180, gpus="faulty", features=True),
        "half": (await scene(5).play("1.0.1-pd", 90, 150, split=True)).lose("gpu-2", 20),
        "gone": (await scene(6).play("1.0.1-pd", 90, 150)).lose("gpu-1", 20),
        "refused": await scene(7).play("1.0.1-pd-smg", 290, 360, gpus=None),
        "crowd": (await scene(8).play("1.0.1-pd", 100, 115)).multiplied(5, 4).lose("gpu-5", 5),
        "paced": await Scene(EPOCH + 6800).play("1.0.1-pd-ramp-decode", 60, 160),
        # This one was recorded some days later than the others.
        "slow": await Scene(EPOCH + 5 * 86400).play(PLANTED, 250, 700, gpus=None),
    }


@pytest.fixture(scope="package")
def scenes():
    return SimpleNamespace(**asyncio.run(record()))


@pytest.fixture(scope="package")
def history(scenes, tmp_path_factory):
    with stored(tmp_path_factory.mktemp("history"), vars(scenes).values()) as prometheus:
        yield prometheus
