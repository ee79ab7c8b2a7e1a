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

from tests.dashboards.history import EPOCH, Scene, stored


async def loaded(start, name, first, last, seconds=960, **options):
    scene, pick = Scene(EPOCH + start), random.Random(1)
    while scene.end < scene.start + seconds:
        await scene.play(name, first + pick.randrange(30), last - pick.randrange(20), **options)
    return scene


async def scenes():
    pd = ("1.0.1-pd", 91, 180)
    trouble = await loaded(1500, *pd, seconds=600, gpus="faulty", features=True)
    return {
        "healthy": await loaded(0, *pd),
        "trouble": await trouble.play("1.0.1-pd", 89, 299, gpus="faulty"),
        "exporter-gone": (await loaded(3000, *pd, seconds=300)).lose("gpu-1", 30),
        "unified": await loaded(4000, "1.0.1-unified", 82, 186, seconds=300),
        "no-tpot": await Scene(EPOCH + 5000).play("0.5.12-pd", 0, 120, gpus=None),
        "40-workers": (await loaded(6000, *pd, seconds=100)).multiplied(hosts=5, pairs=4),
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
            since, to = (datetime.fromtimestamp(t, UTC) for t in (scene.start + 60, scene.end))
            print(f"{name:14} {since:%FT%TZ} {to:%FT%TZ}", flush=True)
        prometheus.process.wait()
