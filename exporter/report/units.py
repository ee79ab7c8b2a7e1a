"""How the report writes a value of each unit."""

from collections.abc import Callable

from exporter.signals.charts import Unit
from exporter.words import latency, size

Style = Callable[[float], str]


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.95 or value == round(value) else f"{value:.3g}"


STYLES: dict[Unit, Style] = {
    Unit.COUNT: "{:,.0f}".format,
    Unit.NUMBER: _number,
    Unit.SECONDS: latency,
    Unit.BYTES: size,
    Unit.SPEED: lambda value: f"{size(value)}/s",
    Unit.RATIO: "{:.1%}".format,
    Unit.WATTS: "{:,.0f} W".format,
    Unit.CELSIUS: "{:,.0f} °C".format,
    Unit.JOULES: lambda value: _number(value / 3.6e6),  # as kWh
}


def rate_style(unit: Unit) -> Style:
    """A count's rate has fractions."""
    return STYLES[Unit.NUMBER if unit is Unit.COUNT else unit]
