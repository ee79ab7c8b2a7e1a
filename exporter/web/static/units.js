// Figures as people read them. The units are those of exporter/signals/charts.py.

const three = (value) => String(Number(value.toPrecision(3)));

function scaled(value, units) {
  let power = 0;
  while (value >= 999.5 && power < units.length - 1) [value, power] = [value / 1000, power + 1];
  return three(value) + units[power];
}

const bytes = (value) => scaled(value, [" B", " kB", " MB", " GB", " TB"]);

export const UNITS = {
  count: (value) => scaled(value, ["", "k", "M", "G"]),
  number: three,
  joules: (value) => scaled(value, [" J", " kJ", " MJ", " GJ"]),
  seconds: (value) => (value < 0.9995 ? `${three(1000 * value)} ms` : `${three(value)} s`),
  bytes,
  "bytes/s": (value) => `${bytes(value)}/s`,
  ratio: (value) => `${value < 0.1 ? Number((100 * value).toFixed(1)) : Math.round(100 * value)}%`,
  watts: (value) => `${Math.round(value)} W`,
  celsius: (value) => `${Math.round(value)} °C`,
};

const TIME = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
const DAY = { month: "short", day: "numeric" };
const format = (seconds, parts) => new Date(1000 * seconds).toLocaleString([], parts);

export const moment = (seconds) => format(seconds, { ...DAY, ...TIME, second: "2-digit" });

export function tick(seconds, apart) {
  if (apart >= 86400 || format(seconds, TIME) === "00:00" && apart >= 3600) return format(seconds, DAY);
  return format(seconds, apart < 60 ? { ...TIME, second: "2-digit" } : TIME);
}

// At whole steps of the reader's own clock.
export function localTicks(plot, axis, start, end, apart) {
  const offset = 60 * new Date(1000 * start).getTimezoneOffset();
  const first = Math.ceil((start - offset) / apart) * apart + offset;
  return Array.from({ length: Math.max(Math.floor((end - first) / apart) + 1, 0) }, (_, n) => first + n * apart);
}

export function length(seconds) {
  const whole = Math.round(seconds);
  if (whole >= 6000) return `${three(seconds / 3600)} h`;
  return whole < 100 ? `${whole} s` : `${Math.floor(whole / 60)} min ${whole % 60} s`;
}
