import pytest

from exporter.config.address import parse_address
from exporter.config.settings import ConfigError, parse_duration
from exporter.model import Role, Timeouts
from tests.support.rig import configure

CLEAN = """\
poll:
  interval: 2s
state:
  hung_after: 90
prefill:
  - gpu-1:30001
decode:
  - "[fd00::1]:30002"
"""


@pytest.fixture
def load(tmp_path):
    def read(text, *flags):
        path = tmp_path / "config.yml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return configure("--config.file", path, *flags)

    return read


@pytest.mark.parametrize(
    "text",
    [
        "gpu-1:30000",
        "gpu-1",
        " http://GPU-1:30000/ ",
        "gpu-1:30000/metrics",
        "http://gpu-1:30000/v1/",
        "http://gpu-1:30000@3",
    ],
)
def test_spellings_of_one_worker(text):
    address = parse_address(text)
    assert (address.url, address.name, address.host) == (
        "http://gpu-1:30000",
        "gpu-1:30000",
        "gpu-1",
    )


def test_a_login_in_a_url_is_sent_and_not_shown():
    (worker,) = (
        configure("--worker", "https://me:hunter2@gw/a/metrics?key=hunter2").deployments[0].workers
    )
    assert worker.address.url == "https://gw:443/a"
    assert worker.headers == {"Authorization": "Basic bWU6aHVudGVyMg=="}
    assert "hunter2" not in repr(worker)


def test_a_worker_named_twice_counts_once():
    config = configure(
        "--decode", "localhost:1", "--worker", "http://127.0.0.1:1/v1", "--decode", "0.0.0.0:1"
    )
    assert [(w.address.name, w.role) for w in config.deployments[0].workers] == [
        ("127.0.0.1:1", Role.DECODE)
    ]


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("5s", 5), ("2m", 120), ("0.5", 0.5), ("1.5h", 5400), ("250ms", 0.25), ("1m30s", 90)],
)
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


def test_defaults():
    config = configure()
    assert (config.listen, config.interval, config.window) == (("127.0.0.1", 10930), 5, 60)
    assert config.limits == Timeouts(60, 60, 300)
    assert config.deployments[0].discovers
    assert configure("--router", "r:1").deployments[0].router.metrics.address.name == "r:29000"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("2s", "2s\t# fast\n\t"),
        f"---\n# mine\n{CLEAN}web:\nworker:\ndeployments: []\n",
        CLEAN.replace(":\n  - ", ": ").replace("90", '"90"'),
        CLEAN.replace("poll:\n  ", "poll.").replace("hung_after", "hung-after"),
        CLEAN.replace("- gpu-1:30001", "- url: gpu-1:30001"),
        CLEAN.replace('"[fd00::1]:30002"', "http://[FD00:0::1]:30002  # unquoted"),
    ],
)
def test_a_file_as_people_write_it_equals_the_flags(load, text):
    flags = (
        "--poll.interval 2 --state.hung-after 90s --prefill gpu-1:30001 --decode [fd00::1]:30002"
    )
    assert load(text) == configure(*flags.split())


def test_an_empty_file_is_the_defaults_and_a_flag_wins(load):
    assert load("") == configure()
    config = load(CLEAN, "--poll.interval", "7", "--prefill", "other:1")
    assert (config.interval, config.limits.hung_after) == (7, 90)
    assert [w.address.name for w in config.deployments[0].workers] == ["other:1", "[fd00::1]:30002"]


def test_listed_workers_get_the_deployments_key_and_not_the_routers_own(load, monkeypatch):
    monkeypatch.setenv("W", "workers")
    monkeypatch.setenv("R", "router")
    text = "api_key_env: W\nshare_api_key: true\nrouter: {url: r, api_key_env: R}"
    router = load(text).deployments[0].router
    assert (router.api.access.key, router.listed.key) == ("router", "workers")


@pytest.mark.parametrize("text", ["api_key_file: key", "api_key_env: KEY"])
def test_a_key_that_a_word_processor_has_touched_is_refused(load, tmp_path, monkeypatch, text):
    (tmp_path / "key").write_text("\u201chunter2\u201d", "utf-8")
    monkeypatch.setenv("KEY", "\u201chunter2\u201d")
    with pytest.raises(ConfigError, match="plain ASCII") as caught:
        load(text)
    assert "hunter2" not in str(caught.value)


def test_each_deployment_and_worker_has_its_own_key(load, tmp_path, monkeypatch):
    (tmp_path / "a.key").write_bytes("first\r\n".encode("utf-8-sig"))
    monkeypatch.setenv("B_KEY", "second")
    config = load(
        "deployments:\n"
        "  - name: a\n    api_key_file: a.key\n"
        "    worker: [w:1, {url: 'w:2', api_key_env: B_KEY, gpus: [0, 1]}]\n"
        "  - {name: b, worker: 'w:3'}\n"
    )
    keys = {
        (d.name, w.address.port): (w.access.key, w.gpus)
        for d in config.deployments
        for w in d.workers
    }
    assert keys == {("a", 1): ("first", ()), ("a", 2): ("second", ("0", "1")), ("b", 3): (None, ())}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "poll:\n  intervall: 5s",
            "line 2: unknown key 'poll.intervall': did you mean poll.interval?",
        ),
        ("window: 1m\nwindow: 2m", "line 2: window is given twice: keep one"),
        ("window: soon", "line 1: window 'soon' is not a duration above zero: write 5s, 2m or 0.5"),
        ("window: 0", "line 1: window '0' is not a duration above zero: write 5s, 2m or 0.5"),
        ("mla_decode_tp: 0", "line 1: mla_decode_tp '0' is not a number of ranks: write 1, or 8"),
        ("\nshare_api_key: hunter2", "line 2: share_api_key must be true or false"),
        ("deployment: ' '", "line 1: deployment is empty"),
        ("web.external_url: https://me:hunter2@h", "such as https://gpu-1.example:10930"),
        ("window: [1, 2]", "line 1: window takes one value"),
        ("poll: 5s", "line 1: poll must hold `key: value` lines"),
        ("worker: ftp://u:hunter2@w", "line 1: worker must begin with http:// or https://"),
        (
            "worker: 30000",
            "line 1: worker is not an address: write host:30000, or http://host:30000",
        ),
        (
            "worker: w:99999",
            "line 1: worker has no valid host and port: write host:30000, or [::1]:30000",
        ),
        ("worker: {gpus: 1}", "line 1: this entry needs a `url`"),
        (
            "api_key: hunter2",
            "line 1: api_key is not kept in this file: use api_key_file or api_key_env",
        ),
        (
            "api_key_env: hunter2",
            "the variable that api_key_env names is not set",
        ),
        ("api_key: hunter2: x", "line 1: not valid YAML: mapping values are not allowed here"),
        ("api_key: *hunter2", "line 1: not valid YAML: found undefined alias"),
        (
            "worker: {url: w, api_key:hunter2}",
            "line 1: cannot read the key that begins with 'api_key': write `key: value`",
        ),
        ("worker: [fd00::1]:30000", "line 1: not valid YAML: put quotes around an IPv6 address"),
        ("worker:\n- [::1]:30000", "line 2: not valid YAML: put quotes around an IPv6 address"),
        ('deployment: "a\\nb"', "line 1: deployment must be one line of plain text"),
        ("poll:\n  interval:\xa05s", "line 2: a no-break space follows the key"),
        ("poll:\nstate:\npoll:", "line 3: poll is given twice: join the two"),
        ("poll: &a {<<: *a}", "refers to itself, or is nested too deeply"),
        (
            "window: 1m\n---\n",
            "expected a single document in the stream, but found another document",
        ),
        ("worker: [w, 'me:hunter2@w']", "w:30000 is given twice, with other keys or GPUs"),
        ("api_key_file: ~nobody-here/key", "Give the name of a file that holds the secret"),
        ("api_key_file: nowhere", "Give the name of a file that holds the secret"),
        ("ca_file: config.yml", "config.yml holds no PEM certificate"),
        ("prefill: w:1\ndecode: w:1", "w:1 is given as both prefill and decode"),
        ("router_metrics: r:1", "--router-metrics needs --router"),
        ("deployments: [{name: a}, {name: b}]", "deployment 'a' has no workers and no router"),
        (
            "worker: w\ndeployments: {name: a, worker: w}",
            "w:30000 is in two deployments: keep it in one",
        ),
        (
            "worker: v\ndeployments: {name: default, worker: w}",
            "two deployments are named 'default': rename one",
        ),
    ],
)
def test_a_bad_file_names_the_cause_and_no_secret(load, text, message):
    with pytest.raises(ConfigError) as caught:
        load(text)
    assert str(caught.value).endswith(message)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("flag", ["--deployment", "--share-api-key", "--mla-decode-tp"])
def test_a_flag_that_is_not_utf_8_is_named(flag):
    with pytest.raises(ConfigError, match=f"{flag} .*(one line|true or false|write 1)"):
        configure(flag, "\udcff")


@pytest.mark.parametrize("shape", ["[{}]", "{{<<: [{}]}}"])
@pytest.mark.parametrize("use", ["worker: *a11", "*a11 : 1", "<<: *a11"])
def test_nested_aliases_are_refused(load, shape, use):
    levels = [f"- &a{n} " + shape.format(", ".join([f"*a{n - 1}"] * 9)) for n in range(1, 12)]
    with pytest.raises(ConfigError, match="over 200,000 values, with its aliases"):
        load("\n".join(["prefill:", "- &a0 {url: gpu-1}", *levels, use]))
