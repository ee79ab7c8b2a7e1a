"""What being watched does to a real server: TPOT with the exporter and without, in turns."""

import tempfile
from contextlib import ExitStack, nullcontext
from pathlib import Path
from statistics import fmean, stdev

from tests.live.conftest import FRONT, Lab, keep_busy
from tests.support.programs import command, exporter

TURNS = (False, True, True, False) * 3  # so that a drift in speed falls on both alike
SECONDS = 15


def tpot_ms() -> float:
    sent = keep_busy(16, 50, 2, SECONDS)
    return 1000 * fmean((r["e2e"] - r["ttft"]) / (r["completion_tokens"] - 1) for r in sent)


def main() -> None:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        Lab(folder, stack).up("unified", usual=False)
        command("wait", FRONT, timeout=900, check=True)
        tpot_ms()
        means: dict[bool, list[float]] = {False: [], True: []}
        for watched in TURNS:
            with exporter(folder, "--worker", FRONT) if watched else nullcontext():
                means[watched].append(tpot_ms())
    for watched, some in means.items():
        print(
            f"{'watched' if watched else 'alone'}: TPOT {fmean(some):.2f} ms, SD {stdev(some):.2f}"
        )


if __name__ == "__main__":
    main()
