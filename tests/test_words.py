import pytest
from hypothesis import given
from hypothesis import strategies as st

from exporter.words import duration, latency, per_second, size, without_secrets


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


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("org/model@v2?", "org/model@v2?"),
        ("https://me:SE?CRET@hub/big", "https://hub/big"),
        ("https://SE?CRET@hub/big?sig=SECRET", "https://hub/big"),
        ("https://me:SE/C?R@ET@hub/big", "https://hub/big"),
        ("s3://bucket:9000/big?user=a@b&sig=SECRET", "s3://bucket:9000/big"),
        ("s3://bucket?sig=SECRET", "s3://bucket"),
        ("s3://me:SECRET@bucket/big?user=a@SECRET", "s3://..."),
    ],
)
def test_no_part_of_a_login_or_a_query_is_shown(name, shown):
    assert without_secrets(name) == shown
