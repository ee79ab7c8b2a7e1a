"""Clients that count their own results, as the truth about each request's outcome."""

import asyncio
import json
import random
import time
from dataclasses import dataclass

import aiohttp

from tests.live.lab.load import words

CHAT, COMPLETIONS, GENERATE = "/v1/chat/completions", "/v1/completions", "/generate"


@dataclass(frozen=True)
class Ask:
    stream: bool = True
    path: str = CHAT
    prompt: int = 120
    output: int = 40
    batch: int = 0
    n: int = 1
    leaves_after: float | None = None  # seconds, after which it hangs up on purpose
    patience: float = 200  # seconds without a byte, after which it calls the request failed
    malformed: bool = False

    def body(self, rng):
        texts = [" ".join(words(rng, self.prompt)) for _ in range(self.batch or 1)]
        text = texts if self.batch else texts[0]
        common = {"model": "tiny-llama", "stream": self.stream}
        if self.malformed:
            return common | {"messages": [{"role": "user", "content": text}], "top_p": 7}
        if self.path == "/v1/embeddings":
            return {"model": "tiny-llama", "input": text}
        if self.path == GENERATE:
            sampling = {"max_new_tokens": self.output, "ignore_eos": True, "n": self.n}
            return common | {"text": text, "sampling_params": sampling}
        common |= {"max_tokens": self.output, "ignore_eos": True, "n": self.n}
        messages = [{"role": "user", "content": text}]
        return common | ({"messages": messages} if self.path == CHAT else {"prompt": text})


def _of_error(status, text):
    if status in (408, 429) or "queue is full" in text:
        return "refused"
    return "invalid" if 400 <= status < 500 else "failed"


def _status_in(error, ask):
    """A stream of /generate gives only a message for a request that it cannot accept."""
    unstated = 400 if ask.path == GENERATE and len(error) == 1 else 500
    return error.get("code") or error.get("status_code") or unstated


async def _outcome(session, url, ask, body, row):
    limit = aiohttp.ClientTimeout(sock_read=ask.patience)
    async with session.post(url + ask.path, json=body, timeout=limit) as response:
        row["status"], text = response.status, await response.text()
    if response.status != 200:
        row["error"] = text[:200]
        return _of_error(response.status, text)
    for line in text.splitlines() if ask.stream else ():
        event = json.loads(line[6:]) if line.startswith("data: {") else {}
        end = event.get("meta_info", {}).get("finish_reason") or {}
        if error := event.get("error") or (end if end.get("type") == "abort" else None):
            row["error"] = json.dumps(error)[:200]
            return _of_error(_status_in(error, ask), row["error"])
    return "served" if not ask.stream or "[DONE]" in text else "failed"


async def send(session, url, ask, rng):
    row = {"start": time.time(), "streamed": ask.stream, "path": ask.path}
    try:
        async with asyncio.timeout(ask.leaves_after) as own_wish:
            row["outcome"] = await _outcome(session, url, ask, ask.body(rng), row)
    except (aiohttp.ClientError, TimeoutError) as error:
        row["outcome"] = "cancelled" if own_wish.expired() else "failed"
        row["error"] = type(error).__name__
        row["reached"] = not isinstance(error, aiohttp.ClientConnectorError)
    return row | {"e2e": round(time.time() - row["start"], 3)}


async def stall(url, seconds):
    """Sends the first half of a call, and the rest after this long."""
    text = json.dumps(Ask(stream=False).body(random.Random())).encode()

    async def halves():
        yield text[:100]
        await asyncio.sleep(seconds)
        yield text[100:]

    headers = {"Content-Type": "application/json"}
    async with aiohttp.request("POST", url + CHAT, data=halves(), headers=headers) as response:
        return {"outcome": "served" if response.ok else "failed", "status": response.status}


async def arrive(url, rate, seconds, asks):
    """Requests come at random, do not wait for each other, and take turns among `asks`."""
    rng, tasks, end = random.Random(), [], time.monotonic() + seconds
    connector = aiohttp.TCPConnector(limit=0, force_close=True)
    async with aiohttp.ClientSession(connector=connector) as session:
        while time.monotonic() < end:
            tasks.append(asyncio.create_task(send(session, url, asks[len(tasks) % len(asks)], rng)))
            await asyncio.sleep(min(rng.expovariate(rate), end - time.monotonic() + 0.01))
        return await asyncio.gather(*tasks)
