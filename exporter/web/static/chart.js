// One chart. Its title, unit and lines are in the <figure> that the server wrote.

import { UNITS, tick } from "./units.js";

const MARKS = JSON.parse(document.getElementById("charts").dataset.marks);
const style = (name) => getComputedStyle(document.documentElement).getPropertyValue(name);
const paint = (colour) => (colour === "text" ? style("--text") : colour);

export class Chart {
  constructor(figure, { onZoom, onCursor }) {
    this.box = figure.querySelector(".plot");
    this.format = UNITS[figure.dataset.unit];
    this.lines = [...figure.querySelectorAll("[data-series]")];
    this.history = { start: 0, end: 1, times: [], series: {}, latest: {}, spans: [], events: [] };
    const axis = { stroke: () => style("--dim"), ticks: { show: false }, font: "11px system-ui" };
    const least = { ratio: 0.05, seconds: 0.01 }[figure.dataset.unit] ?? 1;
    this.plot = new uPlot(
      {
        width: 1,
        height: 1,
        legend: { show: false },
        padding: [8, 10, 0, 0],
        cursor: { y: false, sync: { key: "wall" }, drag: { setScale: false }, bind: { dblclick: () => null } },
        scales: {
          x: { range: () => [this.history.start, this.history.end] },
          y: { range: (_, low, high) => [0, Math.max(least, 1.08 * Math.min(high, this.ceiling()))] },
        },
        axes: [
          { ...axis, size: 22, space: 80, grid: { show: false }, values: (_, at, i, room, apart) => at.map((t) => tick(t, apart)) },
          { ...axis, size: 62, space: 32, grid: { stroke: () => style("--line"), width: 1 }, values: (_, at) => at.map(this.format) },
        ],
        series: [{}, ...this.lines.map((line) => this.series(line.dataset.colour))],
        hooks: {
          drawClear: [() => this.drawEvents()],
          setCursor: [({ cursor }) => (this.caption(), onCursor(this.history.times[cursor.idx]))],
          setSelect: [
            (plot) => {
              const { left, width } = plot.select;
              plot.setSelect({ left: 0, width: 0 }, false);
              // The other charts repeat a selection, and have no mouse event of their own.
              if (width > 5 && plot.cursor.event) onZoom(plot.posToVal(left, "x"), plot.posToVal(left + width, "x"));
            },
          ],
        },
      },
      [[], ...this.lines.map(() => [])],
      this.box,
    );
    new ResizeObserver(() => this.plot.setSize({ width: this.box.clientWidth, height: this.box.clientHeight })).observe(this.box);
  }

  series(colour) {
    // A point between two gaps has no line, so it gets a dot.
    const alone = (plot, n) => plot.data[n].flatMap((v, i, all) => (v != null && all[i - 1] == null && all[i + 1] == null ? [i] : []));
    return { stroke: () => paint(colour), width: 1.6, points: { show: false, size: 4, fill: () => paint(colour), filter: alone } };
  }

  // One stall would flatten all the rest of a latency's chart, so it runs off the top instead.
  ceiling() {
    if (this.format !== UNITS.seconds) return Infinity;
    const columns = this.lines.map((line) => this.history.series[line.dataset.series] ?? []);
    const values = columns.flat().filter((value) => value != null).sort((a, b) => a - b);
    return 4 * (values[Math.floor(0.95 * values.length)] ?? Infinity);
  }

  show(history) {
    this.history = history;
    const columns = this.lines.map((line) => history.series[line.dataset.series]);
    this.lines.forEach((line, n) => {
      line.hidden = !columns[n];
      line.querySelector("i").style.background = paint(line.dataset.colour);
    });
    this.box.classList.toggle("empty", !columns.some(Boolean));
    this.plot.setData([history.times, ...columns.map((column) => column ?? history.times.map(() => null))]);
    this.caption();
  }

  // The figures under the cursor, or else those of the range's last minute.
  caption() {
    const { series, latest } = this.history;
    const at = this.plot?.cursor.idx;
    for (const line of this.lines) {
      const value = at == null ? latest[line.dataset.series] : series[line.dataset.series]?.[at];
      line.querySelector("b").textContent = value == null ? "–" : this.format(value);
    }
  }

  drawEvents() {
    if (!this.plot) return;
    const { ctx, bbox } = this.plot;
    const x = (time) => this.plot.valToPos(time, "x", true);
    ctx.save();
    ctx.globalAlpha = 0.17;
    for (const { finding, start, end } of this.history.spans.filter((span) => span.finding in MARKS.bands)) {
      ctx.fillStyle = MARKS.bands[finding];
      ctx.fillRect(x(start), bbox.top, Math.max(2, x(end) - x(start)), bbox.height);
    }
    for (const { time, severity } of this.history.events.filter((event) => event.kind !== "availability")) {
      ctx.fillStyle = MARKS.events[severity];
      ctx.globalAlpha = severity === "info" ? 0.35 : 0.8;
      ctx.fillRect(x(time), bbox.top, devicePixelRatio, bbox.height);
    }
    ctx.restore();
  }
}
