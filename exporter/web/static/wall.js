// Keeps the page current. The address says what is shown, so any view can be sent as a link.

import { Chart, NOTHING } from "./chart.js";
import { UNITS, length, moment } from "./units.js";

const STATUS_EVERY = 2000;
const byId = (id) => document.getElementById(id);
// A login in the page's address must not be repeated in a fetch.
const url = (path) => new URL(path + location.search, location.origin + location.pathname);
let answeredAt = Date.now();
let asked = 0;
let timer;

// Changes only what differs, so that lists keep their scroll position and text stays selected.
const keepOpen = { beforeAttributeUpdated: (name) => name !== "open" };
const morph = (old, fresh) => Idiomorph.morph(old, fresh.outerHTML, { callbacks: keepOpen });
const say = (id, text) => Object.assign(byId(id), { textContent: text, hidden: !text });

// An error that it throws gives the real reason, as a sentence.
async function ask(address, seconds) {
  const answer = await fetch(address, { signal: AbortSignal.timeout(1000 * seconds) }).catch(() => {
    throw new Error("The exporter does not answer.");
  });
  if (answer.status === 401) throw new Error("The exporter no longer accepts this login. Reload the page to log in again.");
  if (!answer.ok) throw Object.assign(new Error((await answer.text()).trim().replaceAll("`", "")), { isAnswer: true });
  return answer;
}

async function showStatus() {
  try {
    const page = new DOMParser().parseFromString(await (await ask(url(""), 4)).text(), "text/html");
    const names = (root) => [...root.querySelectorAll("figure")].map((figure) => figure.id).join();
    if (names(page) !== names(document)) return location.reload();
    for (const part of document.querySelectorAll("[data-live]")) morph(part, page.getElementById(part.id));
    answeredAt = Date.now();
    say("lost", "");
  } catch (error) {
    say("lost", `${error.message} This is how things stood at ${moment(answeredAt / 1000)}.`);
  }
  document.body.classList.toggle("lost", !byId("lost").hidden);
}

function showEvents(events) {
  const list = document.createElement("ul");
  for (const event of events.toReversed()) {
    const item = list.appendChild(document.createElement("li"));
    item.className = event.severity;
    item.appendChild(document.createElement("time")).textContent = `${moment(event.time)} `;
    event.sentence.split("`").forEach((part, n) => {
      item.appendChild(document.createElement(n % 2 ? "code" : "span")).textContent = part;
    });
  }
  morph(byId("events").querySelector("ul"), list);
}

const add = (parent, tag, text) => Object.assign(parent.appendChild(document.createElement(tag)), { textContent: text });

// The server writes what is so now. This tells of a range in the past, or why there is no history.
function showThen({ start, end, times, spans, slowdowns }, complaint) {
  const box = Object.assign(document.createElement("div"), { id: "why-then" });
  if (complaint) add(box, "p", complaint).className = "note complaint";
  else if (new URLSearchParams(location.search).has("to")) {
    const closed = spans.filter((span) => span.kind === "unavailable").reduce((sum, span) => sum + span.end - span.start, 0);
    const tile = Object.assign(add(box, "section", ""), { id: "then", className: closed ? "tile closed" : "tile" });
    const query = new URLSearchParams(location.search);
    for (const name of ["from", "to", "incident"]) query.delete(name);
    Object.assign(add(tile, "a", "Back to now"), { href: `?${query}`, className: "button" });
    add(tile, "h2", "The charts show the past");
    add(tile, "strong", `${moment(start)} to ${moment(end)}`);
    const service = closed ? `Clients could not be served for ${length(closed)} of this range.` : "No time without service was seen.";
    const said = slowdowns.length ? service : `${service} No slowdown was found in this range.`;
    add(tile, "p", times.length || closed ? said : "The exporter has no data of this range.");
    for (const { model, start, end, changes } of slowdowns.slice(-20)) {
      const card = Object.assign(add(box, "section", ""), { className: "card why" });
      add(card, "h2", `${model}, ${moment(start)} to ${moment(end)}: ${changes.map((each) => each.headline).join(", and ")}.`);
      const list = add(card, "ul", "");
      for (const part of changes[0].parts) {
        const item = add(list, "li", "");
        add(item, "b", UNITS.seconds(part.seconds));
        item.append(` ${part.evidence} `);
        add(item, "span", part.advice.replaceAll("`", ""));
      }
    }
  }
  morph(byId("why-then"), box);
}

async function showHistory() {
  clearTimeout(timer);
  const turn = ++asked;
  let step = 5;
  try {
    const history = await (await ask(url("api/history"), 20)).json();
    if (turn !== asked) return;
    for (const chart of charts) chart.show(history);
    showEvents(history.events);
    showThen(history);
    step = history.step;
  } catch (error) {
    if (turn !== asked) return;
    // Old figures must not pass for those of the last minute, nor for those of another range.
    const old = (chart) => ({ ...chart.history, latest: {}, models: Object.fromEntries(Object.entries(chart.history.models).map(([name, own]) => [name, { ...own, latest: {} }])) });
    for (const chart of charts) chart.show(error.isAnswer ? NOTHING : old(chart), "Not shown: see above");
    showThen(NOTHING, `The charts cannot be shown. ${error.message}`);
  }
  timer = setTimeout(showHistory, 1000 * Math.min(Math.max(step, 1), 15));
}

function showMoment(time) {
  byId("moment").hidden = !time;
  byId("charts").classList.toggle("moment", Boolean(time));
  if (time) byId("moment").firstChild.textContent = `Figures at ${moment(time)}`;
}

// The report is written in the reader's time zone.
async function download(address) {
  if (byId("reporting").ariaBusy === "true") return;
  Object.assign(say("reporting", "The report is being written. A long range can take a minute."), { ariaBusy: "true", className: "note" });
  try {
    address.searchParams.set("zone", Intl.DateTimeFormat().resolvedOptions().timeZone);
    const answer = await ask(address, 180);
    const href = URL.createObjectURL(await answer.blob());
    Object.assign(document.createElement("a"), { href, download: /filename="(.*)"/.exec(answer.headers.get("Content-Disposition"))[1] }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60000);
    say("reporting", "");
  } catch (error) {
    say("reporting", `There is no report. ${error.message}`).className = "note complaint";
  }
  byId("reporting").ariaBusy = "false";
}

function zoom(from, to) {
  const query = new URLSearchParams(location.search);
  query.delete("range");
  query.set("from", Math.floor(from));
  query.set("to", Math.ceil(Math.max(to, from + 10)));
  history.pushState(null, "", `?${query}`);
  refresh();
}

function refresh() {
  if (byId("reporting").ariaBusy !== "true") say("reporting", "");
  showStatus();
  showHistory();
}

const charts = [...document.querySelectorAll("figure")].map((figure) => new Chart(figure, { onZoom: zoom, onCursor: showMoment }));
addEventListener("popstate", refresh);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", showHistory);
byId("moment").addEventListener("click", () => charts.forEach((chart) => chart.release()));
document.addEventListener("click", (event) => {
  if (event.target.id !== "report") return;
  event.preventDefault();
  download(url("report"));
});
showHistory();
(async () => {
  for (;;) {
    await new Promise((done) => setTimeout(done, STATUS_EVERY));
    await showStatus();
  }
})();
