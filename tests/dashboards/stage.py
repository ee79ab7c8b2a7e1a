"""A Prometheus to look at the boards with: `python -m tests.dashboards.stage [PORT]`.

The traffic is recorded, and repeated to fill the screen. The GPUs are simulated.
"""

import asyncio
import logging
import random
import sys
import tempfile
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from tests.dashboards.conftest import PLANTED
from tests.dashboards.history import EPOCH, Scene, stored


async def loaded(start, name, first, last, seconds=960, **options):
    scene, pick = Scene(EPOCH + start), random.Random(1)
    while scene.end < scene.start + seconds:
        await scene.play(name, first + pick.randrange(30), last - pick.randrange(20), **options)
    return scene


async def scenes():
    def at(start):
        return Scene(EPOCH + start)

    paced = "1.0.1-pd-ramp-decode"
    trouble = await loaded(1200, "1.0.1-pd", 91, 180, seconds=200, gpus="faulty", features=True)
    return {
        "healthy": await loaded(0, paced, 60, 195),
        "hung": await trouble.play("1.0.1-pd", 89, 277, "--state.hung-after", 15, gpus="faulty"),
        "overloaded": await at(2700).play(paced, 45, 285),
        "dead-router": await at(4000).play("1.0.1-pd-router-killed", 30, 150),
        "starting": await at(5200).play("1.0.1-pd", 0, 50),
        "idle": await at(6200).play("1.0.1-pd", 170, 252),
        "unified": await at(7300).play("1.0.1-unified-ramp", 40, 200),
        "exporter-gone": (await at(8500).play(paced, 60, 160)).lose("gpu-1", 30),
        "slow": await at(10000).play(PLANTED, 215, 450, gpus=None),
        "200-workers": (await at(12200).play(paced, 100, 170)).multiplied(hosts=25, pairs=4),
    }


if __name__ == "__main__":
    logging.disable()
    made, port = asyncio.run(scenes()), sys.argv[1] if sys.argv[1:] else None
    with (
        tempfile.TemporaryDirectory() as folder,
        stored(Path(folder), made.values(), port=port) as prometheus,
        suppress(KeyboardInterrupt),
    ):
        print(f"Prometheus is at {prometheus.url}. Time ranges:")
        for name, scene in made.items():
            since, to = (datetime.fromtimestamp(t, UTC) for t in (scene.end - 900, scene.end))
            print(f"{name:14} {since:%FT%TZ} {to:%FT%TZ}", flush=True)
        prometheus.process.wait()
