"""Many workers in one process, each serving a real capture's pages in turn.

python -m benchmarks.workers COUNT COPIES [STRIDE] prints their ports as JSON, then serves until its
input closes. COPIES multiplies a page's size, as that many DP groups and tenants would.
"""

import asyncio
import json
import sys
from collections.abc import Callable

from aiohttp.web import BaseRequest

from tests.support.captures import capture
from tests.support.stub import Stub

RECORDING = "1.0.1-pd"
PAGES_PER_POLL = 2  # they were recorded 2 s apart


def enlarged(page: str, copies: int) -> bytes:
    lines = []
    for line in page.splitlines(keepends=True):
        label = "dp_rank" if "tp_rank" in line and "dp_rank" not in line else "tenant"
        if line.startswith("# TYPE"):
            # Captures are kept without their help text: this stands in for it.
            lines += [f"# HELP {line.split()[2]} {'x' * 60}\n", line]
        elif "{" in line and copies > 1:
            lines += [line.replace("{", f'{{{label}="{n}",', 1) for n in range(copies)]
        else:
            lines.append(line)
    return "".join(lines).encode()


def in_turn(pages: list[bytes]) -> Callable[[BaseRequest], bytes]:
    """Each client gets every page, and then a restart."""
    turns: dict[str, int] = {}

    def answer(request: BaseRequest) -> bytes:
        client = request.headers["User-Agent"]
        turns[client] = turns.get(client, -1) + 1
        return pages[turns[client] % len(pages)]

    return answer


async def main(count: int, copies: int, stride: int = PAGES_PER_POLL) -> None:
    recorded, stubs = capture(RECORDING), []
    during_load = recorded.phases["load"] + 3
    pages = {
        role: [enlarged(page, copies) for page in recorded.pages(role, "load")[::stride]]
        for role in ("prefill", "decode")
    }
    for number in range(count):
        role = ("prefill", "decode")[number % 2]
        aside = ("/v1/loads", "/server_info", "/ready")
        routes = {path: recorded.answer(role, path, during_load).body for path in aside}
        stubs.append(await Stub(routes | {"/metrics": in_turn(pages[role])}).start())
    print(json.dumps([stub.address for stub in stubs]), flush=True)
    await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    asyncio.run(main(*map(int, sys.argv[1:])))
