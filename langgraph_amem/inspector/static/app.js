// What is selected and asked, and which panes follow from it.

import { ask, dismiss, encode } from "./api.js";
import { showNote } from "./detail.js";
import { byId, el, fill } from "./dom.js";
import { Graph } from "./graph.js";
import { plural } from "./parts.js";
import { currentQuery, showRecall, watchQuery } from "./recall.js";
import { Timeline } from "./timeline.js";
import { watchUsers } from "./users.js";
import { watchWork } from "./work.js";

const MAX_SELECTED = 12;
const SHORTCUTS = { "/": "search", q: "query", u: "user", w: "work", r: "refresh" };

const state = { ns: null, selected: [], asked: null, recall: null };
const timeline = new Timeline();
const graph = new Graph(pick);
const updateWork = watchWork((ns, key) => openUser(ns, [key]));

/** Starts from the address, so that a reload or a bookmark keeps the user and the notes. */
async function openAddress() {
  const address = new URLSearchParams(location.hash.slice(1));
  const ns = address.get("ns") ?? (await ask("users"))?.users[0]?.ns;
  byId("welcome").hidden = Boolean(ns) || !byId("problem").hidden;
  if (ns) await openUser(ns, address.getAll("key"));
}

async function openUser(ns, keys = []) {
  if (ns !== state.ns) {
    byId("search").value = "";
    fill(byId("notes"));
  }
  Object.assign(state, { ns, recall: null });
  byId("panes").hidden = false;
  byId("welcome").hidden = true;
  select(keys);
  const [notes] = await Promise.all([timeline.load(ns), showUser(), runQuery()]);
  const untouched = state.ns === ns && state.selected.length === 0;
  if (untouched && notes.length > 0) select([notes[0].key], { showPaths: true });
}

async function showUser() {
  const user = await ask("user", { ns: state.ns });
  if (!user) return;
  fill(byId("user"), el("span.quiet", user.is_user ? "User" : "Namespace"), el("bdi", user.name));
  const counts = Object.entries(user.counts).map(([kind, count]) => plural(count, kind));
  byId("counts").textContent = counts.join(" · ");
}

/** A click selects one note; with Shift, Ctrl or Cmd it adds or removes one. */
function pick(key, event) {
  if (!(event.shiftKey || event.ctrlKey || event.metaKey)) return select([key]);
  const others = state.selected.filter((other) => other !== key);
  select(others.length < state.selected.length ? others : [...others, key].slice(-MAX_SELECTED));
}

function select(keys, drawing) {
  state.selected = keys;
  history.replaceState(null, "", `#${encode({ ns: state.ns, key: keys })}`);
  loadNote();
  drawGraph(drawing);
}

async function loadNote() {
  const { ns, selected } = state;
  dismiss("note");
  const note = selected.length > 0 ? await ask("note", { ns, key: selected.at(-1) }) : null;
  if (selected === state.selected) showNote(note);
}

async function runQuery() {
  const query = currentQuery();
  dismiss("recall");
  const asked = (state.asked = { ns: state.ns, ...query });
  const recall = query && (await ask("recall", asked));
  if (asked !== state.asked) return;
  state.recall = recall;
  showRecall(recall);
  drawGraph({ showPaths: true });
}

/** A recall's paths stay in view until a note outside them is selected. */
async function drawGraph({ showPaths = false } = {}) {
  const { ns, selected, recall } = state;
  timeline.highlight(selected, recall?.hits.map((hit) => hit.key));
  dismiss("graph");
  const drawn = (key) => recall.graph.nodes.some((node) => node.key === key);
  if (recall?.hits.length > 0 && (showPaths || selected.every(drawn))) {
    graph.show(recall.graph, selected, recall.hits);
    return;
  }
  // Paths that no longer hold go at once, not when the next graph arrives.
  if (selected.length === 0 || graph.hasPaths) graph.show({ nodes: [], edges: [], omitted: 0 }, []);
  if (selected.length > 0) {
    const around = await ask("graph", { ns, key: selected });
    if (around) graph.show(around, selected);
  }
}

function useShortcut(event) {
  const typing = event.target.matches("input[type=search], input[type=number], dialog *");
  const target = byId(SHORTCUTS[event.key]);
  if (!target || typing || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  if (target.matches("button")) target.click();
  else target.focus();
}

watchUsers(openUser);
watchQuery({ onChange: runQuery, onPoint: (key) => graph.trace(key) });
byId("panes").addEventListener("click", (event) => {
  const key = event.target.closest("[data-key]")?.dataset.key;
  if (key !== undefined) pick(key, event);
});
byId("refresh").addEventListener("click", () => Promise.all([openAddress(), updateWork()]));
document.addEventListener("keydown", useShortcut);
window.addEventListener("hashchange", openAddress);
openAddress();
