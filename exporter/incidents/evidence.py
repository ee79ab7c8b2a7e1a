"""Gathers the evidence of one fault. It never pauses a server, and it ends within PATIENCE."""

import asyncio
import csv
import io
import platform
import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial

from exporter.health.odd_rank import ranks_of
from exporter.health.spans import FindingSpan
from exporter.incidents import ranks
from exporter.incidents.ranks import Piece
from exporter.incidents.record import SavedEvidence, stamp
from exporter.model import ReadError
from exporter.recording.scrub import Scrubber
from exporter.signals.declare import Group
from exporter.signals.findings import About, gpu_name
from exporter.signals.outcomes import LossPlace, Outcome
from exporter.snapshot import LastSeen, Status, WorkerStatus
from exporter.sources.memory import oom_victims
from exporter.storage.answer import History, Question
from exporter.storage.folder import log
from exporter.storage.store import StoreError
from exporter.threads import in_thread
from exporter.words import printable

PATIENCE = 7.0
LAST_MINUTES = 600.0
MOST_PIECES = 9
_AFAR = "its processes are not visible: run an exporter on its host, in the same PID namespace"


@dataclass(frozen=True)
class FaultContext:
    """What the exporter held when it could tell."""

    span: FindingSpan
    status: Status
    worker: WorkerStatus | None  # before a crash, and otherwise now
    traces: LastSeen
    cards: Sequence[tuple[float, Sequence[Group]]]  # the GPUs' last few readings, with their times
    gpu_problem: str  # why there are none
    oom_killed: bool  # the kernel has just killed some process on this host
    ask: Callable[[Question], Awaitable[History]]


async def gather(
    scene: FaultContext, number: int, largest: int
) -> tuple[SavedEvidence, dict[str, bytes]]:
    """Also gives the files, by their path in the incident's folder. Each is cut at `largest`."""
    span, server = scene.span, scene.traces.server
    folder = re.sub(r"[^A-Za-z0-9.-]+", "_", f"{number}-{span.kind}-{span.subject}")[:80]
    capture, files = SavedEvidence(span.kind, span.host, span.subject, span.first_dated, folder), {}
    pieces: dict[str, Awaitable[Piece]] = {}
    if server and span.kind == "outage" and scene.oom_killed:
        pieces["memory.txt"] = in_thread(partial(_oom, scene))
    if server:
        pieces["processes.txt"] = in_thread(partial(ranks.processes, server))
    if server and span.kind != "outage":
        in_front = span.row.loss == (Outcome.FAILED, LossPlace.FRONT_END)
        in_front |= bool(scene.worker and scene.worker.stuck_in)
        pieces["stacks.txt"] = ranks.stacks(server, PATIENCE - 0.5, in_front)
        pieces["nccl.txt"] = ranks.collectives(server)
    if scene.worker:
        capture.missing += (
            [] if server else [f"stacks, process states and NCCL's status, as {_AFAR}"]
        )
        for path, name in (("/metrics", "metrics.txt"), ("/v1/loads", "loads.json")):
            pieces[name] = in_thread(partial(_page, scene, path))
    pieces["gpus.txt"] = in_thread(partial(_gpus, scene))
    pieces["figures.csv"] = _figures(scene)
    pieces["setup.txt"] = in_thread(partial(_setup, scene))
    tasks = {name: asyncio.ensure_future(piece) for name, piece in pieces.items()}
    await asyncio.wait(tasks.values(), timeout=PATIENCE)
    for name, task in tasks.items():
        if task.cancel():
            capture.missing.append(f"{name}, because reading it took over {PATIENCE:g} s")
        elif error := task.exception():
            known = isinstance(error, ReadError | StoreError)
            log.debug("%s", name, exc_info=error)
            capture.missing.append(f"{name}, because {error if known else type(error).__name__}")
        else:
            text, finding = task.result()
            data = "".join(f"{printable(line)}\n" for line in text.splitlines()).encode()
            cut = b"\nThe rest is cut off: raise --storage.size.\n" if len(data) > largest else b""
            files[f"{folder}/{name}"] = data[:largest] + cut
            capture.findings += [finding] if finding else []
    return capture, files


def _oom(scene: FaultContext) -> Piece:
    server, victims = scene.traces.server, oom_victims()
    assert server
    ours = {server.pid, *(server.tree.pids if server.tree else ())}
    if killed := ours & (victims or set()):
        name = ranks_of(server).get(min(killed), f"PID {min(killed)}")
        finding = f"the kernel's OOM killer ended {name}, for lack of memory"
    elif victims:
        return Piece("The kernel's OOM killer ended another program's process at about that time.")
    else:
        finding = (
            "the kernel's OOM killer ended a process on this host at that moment, so it is likely "
            "to have run out of memory; `sudo dmesg -T` names the process"
        )
    return Piece(finding, finding)


def _page(scene: FaultContext, path: str) -> Piece:
    if path not in scene.traces.pages:
        raise ReadError("none", f"no answer of {path} is held; those of the first 32 workers are")
    at, body = scene.traces.pages[path]
    model = scene.worker and scene.worker.model
    scrubber = Scrubber(lambda _: None, {model: model} if model and model.isprintable() else {})
    heading = f"# Read at {stamp(at)}. Free text is removed.\n" if path == "/metrics" else ""
    return Piece(heading + scrubber.scrub(path, body.decode(errors="replace")))


def _gpus(scene: FaultContext) -> Piece:
    lines = []
    for at, groups in scene.cards:
        for group in groups:
            lines += ["", f"GPU {dict(group.labels)['gpu']} at {stamp(at)}"]
            lines += sorted(
                f"  {metric.name} {' '.join(labels)}".rstrip() + f" = {value:.12g}"
                for (metric, labels), value in group.points.items()
                if isinstance(value, float)
            )
    if not lines:
        raise ReadError("none", scene.gpu_problem or "this host has no GPU")
    mine = scene.worker.gpus if scene.worker else ()
    faulty = [card for card in scene.status.gpus if card.faults and card.index in mine]
    heading = (
        f"The worker's GPUs: {', '.join(map(str, mine)) or 'not known'}" if scene.worker else ""
    )
    faults = (f"its GPU {card.index} has a fault: {', '.join(card.faults)}" for card in faulty)
    return Piece("\n".join([heading, *lines]), "; ".join(faults))


async def _figures(scene: FaultContext) -> Piece:
    span, end = scene.span, scene.status.time
    start = max(span.start - LAST_MINUTES, end - 3 * LAST_MINUTES)
    worker = span.subject if span.row.about is About.WORKER else ""
    gpu = next((str(c.index) for c in scene.status.gpus if gpu_name(c.index) == span.subject), "")
    past = await scene.ask(Question(start, end + 1, worker=worker, host=span.host, gpu=gpu))
    text = io.StringIO()
    csv.writer(text).writerows(
        [["time", *past.series], *zip(map(stamp, past.times), *past.series.values(), strict=True)]
    )
    return Piece(text.getvalue())


def _setup(scene: FaultContext) -> Piece:
    facts: dict[str, object] = {
        "sglang-exporter": scene.status.version,
        "kernel": platform.release(),
    }
    facts["GPUs"] = ", ".join(sorted({card.name for card in scene.status.gpus}))
    if worker := scene.worker:
        facts |= {"SGLang": worker.version, "model": worker.model, "role": worker.role}
        facts |= {"parallelism": worker.parallelism, **dict(worker.settings)}
    lines = [f"{name}: {value or 'not known'}" for name, value in facts.items()]
    if levels := scene.traces.levels:
        lines += ["", "When it last reported: its running requests, slots, queues and KV usage"]
        lines += [f"{name}: {value:g}" for name, value in levels.items()]
    return Piece("\n".join(lines))
