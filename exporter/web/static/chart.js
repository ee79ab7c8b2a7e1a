// One chart. Its title, unit and lines are in the <figure> that the server wrote.

import { UNITS, localTicks, tick } from "./units.js";

const MARKS = JSON.parse(document.getElementById("charts").dataset.marks);
const style = (name) => getComputedStyle(document.documentElement).getPropertyValue(name);
const paint = (colour) => (colour === "text" ? style("--text") : colour);

const MODEL_COLOURS = ["#4c8df6", "#a877e6", "#23a899", "#d65c9b", "#8a93a6"];
// Each is at most twice the one before, so that even a narrow axis has two labels.
export const STEPS = [1, 2, 3, 5, 10, 20, 30, ...[1, 2, 3, 5, 10, 20, 30].map((n) => 60 * n), ...[1, 2, 3, 6, 12].map((n) => 3600 * n), ...[1, 2, 4, 7, 14, 28, 56, 112].map((n) => 86400 * n)];
const add = (parent, tag, text = "") => Object.assign(parent.appendChild(document.createElement(tag)), { textContent: text });
export const NOTHING = { start: 0, end: 1, times: [], series: {}, latest: {}, models: {}, spans: [], events: [] };

export class Chart {
  constructor(figure, listeners) {
    Object.assign(this, { figure, listeners, box: figure.querySelector(".plot"), format: UNITS[figure.dataset.unit] });
    this.objective = Number(figure.dataset.objective) || null;
    this.empty = this.box.dataset.empty;
    this.show(NOTHING);
    new ResizeObserver(() => this.plot.setSize(this.size())).observe(this.box);
  }

  size() {
    return { width: this.box.clientWidth, height: this.box.clientHeight };
  }

  // The latencies of different models are never pooled, so each model then has lines of its own.
  linesIn(history) {
    const declared = JSON.parse(this.figure.dataset.lines).map(([name, label, colour]) => ({ name, label, colour, model: "" }));
    const models = this.format === UNITS.seconds ? Object.keys(history.models) : [];
    const own = (model, n) => declared.map((line) => ({ ...line, model, colour: MODEL_COLOURS[n % MODEL_COLOURS.length], dashed: !line.name.endsWith("p50") }));
    const known = (models.length ? models.flatMap(own) : declared).filter((line) => this.source(line).series[line.name]);
    // Among many lines, one that stays at 0 earns no place.
    return known.filter((line, n) => !n || known.length <= 4 || this.source(line).series[line.name].some(Boolean));
  }

  source(line) {
    return line.model ? this.history.models[line.model] : this.history;
  }

  // `reason` says why there is no history.
  show(history, reason) {
    this.history = history;
    const lines = this.linesIn(history);
    if (JSON.stringify(lines) !== JSON.stringify(this.lines)) this.build(lines);
    this.columns = lines.map((line) => this.source(line).series[line.name]);
    this.box.classList.toggle("empty", !lines.length);
    this.box.dataset.empty = reason ?? this.empty;
    this.plot.setData([history.times, ...this.columns]);
    this.caption();
  }

  build(lines) {
    const { onZoom, onCursor } = this.listeners;
    const caption = this.figure.querySelector("figcaption");
    const rows = {};
    this.plot?.destroy();
    caption.replaceChildren(caption.querySelector("h2"));
    this.lines = lines;
    this.labels = lines.map(({ name, label, model }) => {
      if (model && !rows[model]) add((rows[model] = add(caption, "div")), "em", model);
      const span = add(rows[model] ?? caption, "span");
      Object.assign(span.dataset, { series: name, model });
      add(span, "b");
      span.append(" ", document.createElement("i"), label);
      return span;
    });
    const axis = { stroke: () => style("--dim"), ticks: { show: false }, font: "11px system-ui" };
    const least = { ratio: 0.05, seconds: 0.01 }[this.figure.dataset.unit] ?? 1;
    this.plot = new uPlot(
      {
        ...this.size(),
        legend: { show: false },
        padding: [8, 16, 0, 0],
        cursor: { y: false, sync: { key: "wall" }, drag: { setScale: false }, bind: { dblclick: () => null } },
        scales: {
          x: { time: false, range: () => [this.history.start, this.history.end] },
          y: { range: (_, low, high) => [0, Math.max(least, 1.08 * Math.min(high, this.ceiling()))] },
        },
        axes: [
          { ...axis, size: 22, space: 56, incrs: STEPS, splits: localTicks, grid: { show: false }, values: (_, at, i, room, apart) => at.map((t) => tick(t, apart)) },
          { ...axis, size: 62, space: 32, grid: { stroke: () => style("--line"), width: 1 }, values: (_, at) => at.map(this.format) },
        ],
        series: [{}, ...lines.map((line) => this.series(line))],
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
      [[], ...lines.map(() => [])],
      this.box,
    );
  }

  series({ colour, dashed }) {
    // A point between two gaps has no line, so it gets a dot.
    const alone = (plot, n) => plot.data[n].flatMap((v, i, all) => (v != null && all[i - 1] == null && all[i + 1] == null ? [i] : []));
    return { stroke: () => paint(colour), width: 1.6, dash: dashed ? [3, 3] : [], points: { show: false, size: 4, fill: () => paint(colour), filter: alone } };
  }

  // One stall would flatten all the rest of a latency's chart, so it runs off the top instead.
  ceiling() {
    if (this.format !== UNITS.seconds) return Infinity;
    const values = (this.columns ?? []).flat().filter((value) => value != null).sort((a, b) => a - b);
    return 4 * (values[Math.floor(0.95 * values.length)] ?? Infinity);
  }

  release() {
    this.plot.setCursor({ left: -10, top: -10 });
  }

  // The figures under the cursor, or else those of the range's last minute.
  caption() {
    const at = this.plot?.cursor.idx;
    this.lines.forEach((line, n) => {
      const { series, latest } = this.source(line);
      const value = at == null ? latest[line.name] : series[line.name][at];
      const [figure, swatch] = this.labels[n].children;
      figure.textContent = value == null ? "–" : this.format(value);
      figure.className = value == null || !this.objective ? "" : value > this.objective ? "missed" : "met";
      swatch.style.background = paint(line.colour);
      swatch.className = line.dashed ? "dashed" : "";
    });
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
    const y = this.plot.valToPos(this.objective, "y", true);
    [ctx.globalAlpha, ctx.fillStyle] = [1, style("--missed")];
    for (let left = bbox.left; this.objective && y > bbox.top && left < bbox.left + bbox.width; left += 12) ctx.fillRect(left, y, 6, devicePixelRatio);
    ctx.restore();
  }
}
