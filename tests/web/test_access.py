"""TLS and logins, through --web.config.file."""

import asyncio
import json
import logging
import socket
import ssl
from base64 import b64encode

import aiohttp
import bcrypt
import pytest

from exporter.config.web import read_web_config
from exporter.web import server
from tests.support.certificates import certificate
from tests.support.programs import command, exporter, free_port, prometheus, until

ROUTES = ("/", "/metrics", "/api/status", "/-/healthy", "/-/ready")
TLS = {"cert_file": "server.crt", "key_file": "server.key"}
MUTUAL = TLS | {"client_auth_type": "RequireAndVerifyClientCert", "client_ca_file": "ca.crt"}


def hashed(password):
    """With the prefix that htpasswd writes."""
    return bcrypt.hashpw(password.encode()[:72], bcrypt.gensalt(4)).decode().replace("$2b", "$2y")


def basic(text):
    return {"Authorization": f"Basic {b64encode(text.encode()).decode()}"}


def write(folder, tls=None, **users):
    logins = {name: hashed(password) for name, password in users.items()}
    headers = {"headers": {"X-Frame-Options": "deny"}}
    config = {"tls_server_config": tls, "basic_auth_users": logins, "http_server_config": headers}
    (folder / "web.yml").write_text(json.dumps(config))
    return folder / "web.yml"


@pytest.fixture
async def listen(rig, monkeypatch):
    monkeypatch.setattr(server, "LOOK_EVERY", 0.01)
    made = []

    async def start(path):
        watching = rig()
        await watching.poll()
        listener = server.Listener(watching.site, read_web_config(path))
        url = await listener.open("127.0.0.1", 0)
        made.append((listener, asyncio.create_task(listener.follow(path))))
        return url

    yield start
    for listener, following in made:
        following.cancel()
        await listener.close()


def trusting(ca):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if ca:
        tls.load_verify_locations(ca)
    return tls


async def ask(url, headers=None, ca=None):
    """The status, or None where there is no answer."""
    tls = trusting(ca)
    try:
        async with aiohttp.ClientSession() as s, s.get(url, headers=headers, ssl=tls) as answer:
            assert answer.headers["X-Frame-Options"] == "deny"
            return answer.status
    except aiohttp.ClientError:
        return None


async def admitted(url, login, ca):
    return await ask(url, basic(login), ca) == 200


async def comes(check):
    async with asyncio.timeout(60):
        while not await check():
            await asyncio.sleep(0.01)


async def test_every_route_needs_a_right_login(listen, tmp_path):
    long = "pä:ss" * 20
    url = await listen(write(tmp_path, me="hunter2", you=long))
    wrong = [basic(text) for text in ("me:", "me", "me:hunter", "you:hunter2", "nobody:hunter2")]
    wrong += [{"Authorization": text} for text in ("Bearer hunter2", "Basic", "Basic é!")]
    for route in ROUTES:
        assert await ask(url + route, basic("me:hunter2")) == 200
        assert await ask(url + route, basic(f"you:{long}")) == 200
        assert {await ask(url + route, headers) for headers in (None, *wrong)} == {401}


async def test_a_login_that_has_passed_is_not_hashed_again(listen, tmp_path, monkeypatch):
    url, checked, check = await listen(write(tmp_path, me="right")), [], bcrypt.checkpw
    monkeypatch.setattr(bcrypt, "checkpw", lambda *a: checked.append(a[0]) or check(*a))
    for password in ("right", "wrong", "right", "right"):
        await ask(url, basic(f"me:{password}"))
    assert checked == [b"right", b"wrong"]


async def test_a_renewed_certificate_and_a_new_password_need_no_restart(listen, tmp_path):
    cert, _ = certificate(tmp_path, "server")
    url = await listen(write(tmp_path, TLS, me="old"))
    assert await ask(url, basic("me:old"), cert) == 200
    certificate(tmp_path, "server")
    await comes(lambda: admitted(url, "me:old", cert))
    write(tmp_path, TLS, me="new")
    await comes(lambda: admitted(url, "me:new", cert))
    assert await ask(url, basic("me:old"), cert) == 401


@pytest.mark.parametrize("turns", range(5))
async def test_a_connection_made_during_a_renewal_is_answered(rig, tmp_path, turns):
    cert, _ = certificate(tmp_path, "server")
    listener = server.Listener(rig().site, read_web_config(write(tmp_path, TLS)))
    url = await listener.open("127.0.0.1", 0)
    made = socket.create_connection(("127.0.0.1", url.rpartition(":")[2]))
    for _ in range(turns):
        await asyncio.sleep(0)
    await listener._take_over()
    async with asyncio.timeout(30):
        reader, writer = await asyncio.open_connection(
            sock=made, ssl=trusting(cert), server_hostname="127.0.0.1"
        )
        writer.write(b"GET /-/healthy HTTP/1.1\r\nHost: x\r\n\r\n")
        assert (await reader.readline()).split()[1] in (b"200", b"503")
    writer.close()
    await listener.close()


async def test_a_connection_from_before_a_change_keeps_no_old_password(listen, tmp_path):
    cert, _ = certificate(tmp_path, "server")
    url = await listen(write(tmp_path, TLS, me="old"))
    reader, writer = await asyncio.open_connection("127.0.0.1", url.rpartition(":")[2])
    write(tmp_path, TLS, me="new")
    await comes(lambda: admitted(url, "me:new", cert))
    await writer.start_tls(trusting(cert), server_hostname="127.0.0.1")
    login = basic("me:old")["Authorization"]
    writer.write(f"GET / HTTP/1.1\r\nHost: x\r\nAuthorization: {login}\r\n\r\n".encode())
    assert b" 503 " in await reader.readline()
    writer.close()


@pytest.mark.parametrize(
    "text",
    ["", "basic_auth_users: [", "tls_server_config: {cert_file: ~no/a, key_file: b}", None],
)
async def test_a_file_that_breaks_opens_nothing_and_is_named_once(listen, tmp_path, caplog, text):
    url = await listen(path := write(tmp_path, me="right"))
    path.unlink()
    if text is not None:
        path.write_text(text)
    await comes(lambda: asyncio.sleep(0.1, "the last good settings stay" in caplog.text))
    assert [await ask(url), await ask(url, basic("me:right"))] == [401, 200]
    assert len(caplog.messages) == len(set(caplog.messages))


async def test_a_broken_request_is_not_logged(listen, tmp_path, caplog):
    caplog.set_level(logging.DEBUG, "sglang-exporter")
    url = await listen(write(tmp_path))
    caplog.clear()
    reader, writer = await asyncio.open_connection("127.0.0.1", url.rpartition(":")[2])
    writer.write(b"GET / HTTP/1.1\r\nAuthorization: hunter2" + b"x" * 10_000 + b"\r\n\r\n")
    assert b" 400 " in await reader.readline()
    writer.close()
    assert not caplog.records


def test_prometheus_and_status_get_in_with_certificate_and_login(tmp_path):
    certificate(tmp_path, "ca")
    for name in ("server", "client"):
        certificate(tmp_path, name, signer="ca")
    certificate(tmp_path, "stranger")
    (tmp_path / "password").write_bytes("hunter2\r\n".encode("utf-8-sig"))
    worker = f"127.0.0.1:{free_port()}"
    flags = ("--worker", worker, "--web.config.file", write(tmp_path, MUTUAL, me="hunter2"))
    assert "HTTPS, with 1 login" in command(*flags, "--config.check").stdout

    def status(url, more):
        done = command("status", url, *more.split(), cwd=tmp_path)
        assert "hunter2" not in done.stdout + done.stderr
        return done.stderr or done.stdout

    ca, login = "--ca-file ca.crt ", "--username me --password-file password"
    client = f"{ca}--cert-file client.crt --key-file client.key "
    with exporter(tmp_path, *flags, protected=True) as watching:
        url = f"https://{watching.address}"
        assert worker in status(url, client + login)
        assert worker in status(url.replace("//", "//me:hunter2@"), client)
        assert "see --username and --password-file" in status(url, client)
        assert "--cert-file" in status(url, ca + login)
        assert "--cert-file" in status(url, client.replace("client", "stranger") + login)
        assert "certificate is not trusted" in status(url, login)
        assert "write https://" in status(watching.address, login)
        job = {
            "scheme": "https",
            "basic_auth": {"username": "me", "password": "hunter2"},
            "tls_config": {
                "ca_file": "ca.crt",
                "cert_file": "client.crt",
                "key_file": "client.key",
            },
        }
        with prometheus(tmp_path, {"exporter": ("1s", [watching.address])}, job=job) as database:
            ((labels, _),) = until(lambda: database.query("sglx_worker_up"))
    assert labels["worker"] == worker
    assert "Traceback" not in watching.log.read_text()


@pytest.mark.parametrize(
    ("listens_on", "name", "status"),
    [
        ("127.0.0.1", "rebound.example:10930", 403),
        ("127.0.0.1", "localhost.rebound.example", 403),
        ("127.0.0.1", f"{socket.gethostname()}.rebound.example", 403),
        ("127.0.0.1", "[", 403),
        ("127.0.0.1", "localhost:8080", 200),  # as through a tunnel
        ("127.0.0.1", "[::1]:8080", 200),
        ("127.0.0.1", "127.0.0.1", 200),
        ("127.0.0.1", f"{socket.gethostname().upper()}.:10930", 200),
        ("127.0.0.1", "wall.example", 200),
        ("localhost", "rebound.example", 403),
    ],
)
async def test_on_loopback_only_our_own_names_are_answered(rig, listens_on, name, status):
    watching, port = rig(), free_port()
    await watching.poll()
    listener = server.Listener(watching.site, read_web_config(None), "https://Wall.example:1/x")
    url = await listener.open(listens_on, port)
    async with aiohttp.ClientSession(headers={"Host": name}) as session:
        answers = [await session.get(url + path) for path in (*ROUTES, "/api/incidents")]
    await listener.close()
    assert {answer.status for answer in answers} == {status}
