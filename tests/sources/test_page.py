import pytest
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client import CollectorRegistry, Gauge, Histogram, generate_latest
from prometheus_client.parser import text_string_to_metric_families

from exporter.model import Distribution, ReadError
from exporter.signals.catalog import WORKER_PAGE
from exporter.sources.page import MAX_SERIES, PageParser
from tests.support.captures import NAMES, capture

PARSER = PageParser(WORKER_PAGE, ("sglang:",))


def theirs(text):
    samples = (s for family in text_string_to_metric_families(text) for s in family.samples)
    return {(s.name, frozenset(s.labels.items())): s.value for s in samples}


def agreeing(text):
    """Our page, with each of its values checked against theirs."""
    expected, page = theirs(text), PARSER.parse(text.encode())
    for series, value in page.items():
        labels = frozenset(series.labels.items())
        if isinstance(value, Distribution):
            assert value.total == expected[f"sglang:{series.name}_sum", labels]
            for bound, count in zip(value.bounds, value.cumulative, strict=False):
                assert (
                    count == expected[f"sglang:{series.name}_bucket", labels | {("le", str(bound))}]
                )
        else:
            assert value == expected[f"sglang:{series.name}", labels]
    return page


awkward = st.text(st.sampled_from('a {}",\\\n=#é'), max_size=12)


@given(st.lists(st.tuples(awkward, awkward, st.floats(0, 100)), min_size=1, max_size=6))
def test_histograms_are_read_as_prometheus_client_reads_them(observations):
    registry, name = CollectorRegistry(), "sglang:time_to_first_token_seconds"
    histogram = Histogram(name, "", ["model_name", "tenant"], registry=registry)
    for *labels, value in observations:
        histogram.labels(*labels).observe(value)
    text = generate_latest(registry).decode()
    assert len(agreeing(text)) == len({(model, tenant) for model, tenant, _ in observations})


@given(awkward, st.floats(-1e18, 1e18))
def test_labels_and_values_are_read_as_prometheus_client_reads_them(label, value):
    registry = CollectorRegistry()
    Gauge("sglang:token_usage", "", ["model_name"], registry=registry).labels(label).set(value)
    text = generate_latest(registry)
    ((series, read),) = PARSER.parse(text).items()
    assert theirs(text.decode()) == {("sglang:token_usage", frozenset(series.labels.items())): read}


@pytest.mark.parametrize("name", NAMES)
def test_real_pages_are_read_as_prometheus_client_reads_them(name):
    text = capture(name).answer(capture(name).workers[0], "/metrics", capture(name).end - 3).body
    assert len(agreeing(text)) > 30


@pytest.mark.parametrize(
    "line", [" 4\n", "{} 4\n", '{a="b"} 4 1700000000\n', '{a="b",}\t4.0\r\n', " 4e0 17\n"]
)
def test_every_spelling_of_a_line_gives_its_value(line):
    assert list(PARSER.parse(f"sglang:token_usage{line}".encode()).values()) == [4]


def test_twenty_thousand_junk_endpoints_are_passed_over():
    junk = (
        f'sglang:http_responses_total{{endpoint="/x{n}",status_code="404"}} 1\n'
        for n in range(20_000)
    )
    real = 'sglang:http_responses_total{endpoint="/generate",status_code="200"} 7\n'
    assert list(PARSER.parse(("".join(junk) + real).encode()).values()) == [7]


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (b"sglang:num_requests_total 12", "malformed"),
        (b"sglang:num_requests_total twelve\n", "malformed"),
        (b'sglang:num_requests_total{a="\xff"} 1\n', "malformed"),
        (b"sglang:time_to_first_token_seconds_bucket 1\n", "malformed"),
        (b'sglang:num_requests_total{a="' + b"x" * 600 + b'"} 1\n', "too_large"),
        (b"sglang:num_requests_total 1\n" * (MAX_SERIES + 1), "too_large"),
    ],
    ids=["cut short", "no number", "not UTF-8", "no bound", "long label", "too many series"],
)
def test_a_bad_page_is_refused_whole(body, reason):
    with pytest.raises(ReadError) as caught:
        PARSER.parse(body)
    assert caught.value.problem.reason == reason


def test_pages_whose_labels_all_differ_are_each_parsed_in_full_only_once(monkeypatch):
    page = capture("1.0.1-pd").answer("decode", "/metrics", 150).body
    pages = [page.replace("tiny-llama", f"{'a-long-name' * 20}-{n}").encode() for n in range(220)]
    assert sum(map(len, pages)) > 48 * 2**20
    parser = PageParser(WORKER_PAGE, ("sglang:",))
    first = [len(parser.parse(each)) for each in pages]
    monkeypatch.setattr("exporter.sources.page._identify", None)
    assert [len(parser.parse(each)) for each in pages] == first


LINES = [
    *("", "  ", "# a comment", "junk", "other 1", 'other{a="b"} 2', "sglang:token_usag 3"),
    *("sglang:token_usage 4", "sglang:token_usage 45", "sglang:token_usage  5 17"),
    *(
        'sglang:token_usage{a="b"} 6',
        'sglang:token_usage{a="b"}7',
        'sglang:token_usage{a="c"} 1e30',
    ),
    *(f'sglang:http_requests_total{{endpoint="{path}"}} 8' for path in ("/metrics", "/junk")),
    *(f"sglang:queue_time_seconds_{part} 9" for part in ("sum", "count", 'bucket{le="+Inf"}')),
    *('sglang:queue_time_seconds_bucket{le="1"} 2', 'sglang:queue_time_seconds_bucket{le="2"} NaN'),
]


@given(st.lists(st.sampled_from(LINES), min_size=1, max_size=8), st.data())
def test_a_page_reads_the_same_whatever_page_came_before(lines, data):
    parser = PageParser(WORKER_PAGE, ("sglang:",))
    for _ in range(6):
        body = "\n".join([*lines, ""]).encode()
        assert repr(parser.parse(body)) == repr(PageParser(WORKER_PAGE, ("sglang:",)).parse(body))
        lines[data.draw(st.integers(0, len(lines) - 1))] = data.draw(st.sampled_from(LINES))


def test_while_a_page_keeps_its_series_only_its_values_are_read(monkeypatch):
    parser, sources = PageParser(WORKER_PAGE, ("sglang:",)), ("a", "b")
    page = 'sglang:token_usage{{model_name="{}"}} {}\nother {}\n'.format
    for source in sources:
        parser.parse(page(source, 1, 1).encode(), source)
    monkeypatch.setattr("exporter.sources.page.PageLayout", None)
    for source in sources:
        ((series, value),) = parser.parse(page(source, 0.25, 100).encode(), source).items()
        assert (series.labels, value) == ({"model_name": source}, 0.25)
