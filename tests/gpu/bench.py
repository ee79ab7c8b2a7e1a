"""What a sweep costs when each call takes as long as it did on a real H100.

Run as `python -m tests.gpu.bench`. It fails if a card with GPM is over budget at median durations.
"""

import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from exporter.sources.nvml.driver import Driver
from tests.gpu.standin import RECORDED, Nvml, build, h100, rtx_pro_6000

BUDGET_MS = min(10, RECORDED["nvidia_smi_query_ms"] / 2)
HOSTS = {"1 H100": [h100()], "8 H100": [h100()] * 8, "8 RTX PRO 6000": [rtx_pro_6000()] * 8}


def delays(durations):
    """Two recorded figures err on the slow side.

    The Xid wait's includes making, filling and freeing its event set. Field 74 was read in a batch
    and showed no latency of its own, so it has that of the clock event counters beside it.
    """
    recorded = RECORDED[f"{durations}_ms"]
    return recorded | {
        "ComputeRunningProcesses": recorded["ComputeRunningProcesses"] / 2,  # pynvml calls it twice
        "Handle": recorded["Name"],  # these two were not timed
        "UUID": recorded["Name"],
    }


def sweep_ms(nvml, cards, delays_ms, sweeps=15):
    """The fastest: the delays are fixed, so the rest is noise from other programs."""
    nvml.delays_ms = delays_ms
    nvml.plug(*cards)
    with nvml.loaded():
        driver, times = Driver(), []
        for _ in range(2 + sweeps):
            began = time.perf_counter()
            driver.sweep()
            times.append((time.perf_counter() - began) * 1000)
    return min(times[2:])


def main():
    over = False
    print(
        f"One nvidia-smi query: {RECORDED['nvidia_smi_query_ms']} ms. Budget: {BUDGET_MS} ms a GPU."
    )
    print(f"{'host':16}{'call durations':16}{'ms a sweep':>12}{'ms a GPU':>10}")
    with TemporaryDirectory() as name:
        library = build("cc", Path(name))
        for host, cards in HOSTS.items():
            for durations in ("median", "mean", "none"):
                nvml = Nvml(library, Path(name, f"{host} {durations}"))
                ms = sweep_ms(nvml, cards, {} if durations == "none" else delays(durations))
                print(f"{host:16}{durations:16}{ms:12.1f}{ms / len(cards):10.1f}")
                if cards[0]["GpmSupport"] and durations == "median":
                    over |= ms / len(cards) >= BUDGET_MS
    return int(over)


if __name__ == "__main__":
    sys.exit(main())
