import pytest
from hypothesis import given
from hypothesis import strategies as st

from exporter.words import duration, latency, per_second, size


@pytest.mark.parametrize(
    ("spell", "value", "text"),
    [
        (latency, 1200, "1,200 s"),
        (latency, 0.9996, "1 s"),
        (latency, 0.0421, "42.1 ms"),
        (duration, 1200, "20 min"),
        (duration, 7200, "2.0 h"),
        (size, 999_600, "1 MB"),
        (per_second, 1234.5, "1,234"),
    ],
)
def test_figures_read_as_people_write_them(spell, value, text):
    assert spell(value) == text


@given(st.floats(1e-9, 1e13))
def test_no_figure_has_an_exponent(value):
    for spell in (duration, latency, per_second, size):
        assert "e+" not in spell(value)
        assert "e-" not in spell(value)
