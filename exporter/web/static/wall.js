// Keeps the page current. The address says what is shown, so any view can be sent as a link.

import { Chart } from "./chart.js";
import { UNITS, moment } from "./units.js";

const STATUS_EVERY = 2000;
const byId = (id) => document.getElementById(id);
// A login in the page's address must not be repeated in a fetch.
const url = (path) => new URL(path + location.search, location.origin + location.pathname);
let answeredAt = Date.now();
let asked = 0;
let timer;
let complaint = "";

// Changes only what differs, so that lists keep their scroll position and text stays selected.
const morph = (old, fresh) => Idiomorph.morph(old, fresh.outerHTML);

async function showStatus() {
  try {
    const answer = await fetch(url(""), { signal: AbortSignal.timeout(4000) });
    const page = new DOMParser().parseFromString(await answer.text(), "text/html");
    for (const part of document.querySelectorAll("[data-live]")) morph(part, page.getElementById(part.id));
    answeredAt = Date.now();
    byId("lost").hidden = true;
  } catch {
    byId("lost").textContent = `The exporter does not answer. This is how things stood at ${moment(answeredAt / 1000)}.`;
    byId("lost").hidden = false;
  }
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

// The server writes what is slow now. This explains a range that has been chosen.
function showSlowdowns(slowdowns) {
  const box = Object.assign(document.createElement("div"), { id: "why-then" });
  if (new URLSearchParams(location.search).has("to")) {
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
    if (!slowdowns.length) add(box, "p", "No slowdown was found in this range.").className = "note";
  }
  morph(byId("why-then"), box);
}

async function showHistory() {
  clearTimeout(timer);
  const turn = ++asked;
  let step = 5;
  try {
    const answer = await fetch(url("api/history"), { signal: AbortSignal.timeout(20000) });
    if (!answer.ok) throw new Error(await answer.text());
    const history = await answer.json();
    if (turn !== asked) return;
    for (const chart of charts) chart.show(history);
    showEvents(history.events);
    showSlowdowns(history.slowdowns);
    [step, complaint] = [history.step, ""];
  } catch (error) {
    // Old figures must not pass for those of the last minute.
    for (const chart of charts) chart.show({ ...chart.history, latest: {} });
    complaint = `The charts are not current. ${error.message}`;
  }
  showMoment();
  if (turn === asked) timer = setTimeout(showHistory, 1000 * Math.min(Math.max(step, 1), 15));
}

function showMoment(time) {
  const usual = "Figures are of the range's last minute, and queues and KV use are its peaks. Point at a chart for those of a moment, and drag to zoom.";
  byId("moment").textContent = time ? `Figures at ${moment(time)}` : complaint || usual;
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
  showStatus();
  showHistory();
}

const charts = [...document.querySelectorAll("figure")].map((figure) => new Chart(figure, { onZoom: zoom, onCursor: showMoment }));
addEventListener("popstate", refresh);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", showHistory);
// The report is written in the reader's time zone.
document.addEventListener("click", (event) => {
  if (event.target.id !== "report") return;
  event.preventDefault();
  location.href = `${event.target.href}&zone=${encodeURIComponent(Intl.DateTimeFormat().resolvedOptions().timeZone)}`;
});
showHistory();
(async () => {
  for (;;) {
    await new Promise((done) => setTimeout(done, STATUS_EVERY));
    await showStatus();
  }
})();
