// What the reader does changes the view, and each pane is then brought into line with it.

import { amend, endGesture, go, NEW_LIST, view, watchAddress } from "./address.js";
import { ask, dismiss } from "./api.js";
import { showNote, showVerdict } from "./detail.js";
import { watchUsers, Work } from "./dialogs.js";
import { arrowKeys, byId, debounced, el, fill, markSelected, plural, setValue } from "./dom.js";
import { Graph } from "./graph.js";
import { requestOf, showQuery, showRecall, showWaiting, watchQuery } from "./recall.js";
import { Timeline } from "./timeline.js";

// On a narrow screen the open note covers the page, which keeps its scroll position underneath.

const narrow = matchMedia("(max-width: 980px)"); // layout.css has the same width.

let opener = null;

const isCovering = () => document.body.classList.contains("reading");

function showSheet(wanted) {
  const covers = wanted && narrow.matches;
  if (covers === isCovering()) return;
  if (covers) opener = document.activeElement;
  document.body.classList.toggle("reading", covers);
  for (const id of ["bar", "timeline", "centre"]) byId(id).inert = covers;
  const returnTo = opener.isConnected && opener !== document.body ? opener : byId("notes").querySelector("[tabindex='0']");
  (covers ? byId("detail") : returnTo)?.focus({ preventScroll: true });
}

// Bringing each pane into line with the view. A pane is read again only if its part changed.

const NO_GRAPH = { nodes: [], edges: [], omitted: 0 };

class Panes {
  #timeline;
  #graph;
  #shown = {}; // For each part, the fields of the view that it was last read for.
  #user = null;
  #recall = null;
  #recallAsked = null;
  #noteAsked = null;
  #afterTyping = debounced(() => this.#read());

  constructor(timeline, graph) {
    this.#timeline = timeline;
    this.#graph = graph;
  }

  /** Until the reader selects a note, the user's newest stands in. */
  get selected() {
    return view.key.length > 0 ? view.key : [this.#user?.newest].filter((key) => typeof key === "string");
  }

  /** `place` is where the timeline stood. While `typing`, the store is asked after a pause. */
  render({ place, reloaded = false, typing = false } = {}) {
    setValue(byId("search"), view.search);
    setValue(byId("date"), view.date);
    for (const radio of byId("kinds").querySelectorAll("input")) radio.checked = radio.value === view.kind;
    showQuery(view);
    if (this.#changed("owner", view.ns)) this.#clear();
    this.#cover();
    if (typing) this.#afterTyping();
    else this.#read(place, reloaded);
  }

  refresh() {
    this.#shown = { owner: this.#shown.owner };
    this.#read(this.#user?.newest ? this.#timeline.place : null, true);
  }

  #cover() {
    showSheet(view.key.length > 0 && view.pane !== "list" && !byId("panes").hidden);
  }

  #changed(part, ...fields) {
    const [before, now] = [this.#shown[part], JSON.stringify(fields)];
    this.#shown[part] = now;
    return now !== before;
  }

  /** Nothing of one user may stay on the page under the name of the next. */
  #clear() {
    this.#shown = { owner: this.#shown.owner };
    this.#user = this.#recall = this.#recallAsked = this.#noteAsked = null;
    for (const channel of ["user", "recall", "note", "graph", "why"]) dismiss(channel);
    this.#timeline.clear();
    this.#graph.show(NO_GRAPH, []);
    showRecall(null, view);
    showNote(null);
    showOwner(null);
  }

  #read(place, reloaded = false) {
    if (!view.ns) return this.#openFirstUser();
    if (this.#changed("user")) this.#readUser();
    this.#moveTimeline(place, reloaded);
    if (this.#changed("recall", view.q, view.budget)) this.#readRecall();
    this.#readSelection();
  }

  /** The list goes to a newly selected note, or else to where this step left it, or to a new date. */
  #moveTimeline(place, reloaded) {
    const key = view.key.at(-1) ?? "";
    const [newList, newDate] = [this.#changed("list", view.kind, view.search), this.#changed("date", view.date)];
    const newKey = this.#changed("key", key) && key !== "" && !(reloaded && place);
    if (newKey) return newList ? this.#timeline.load(view, { key }) : this.#timeline.follow(view, key);
    if (place) return this.#timeline.load(view, { place });
    // A search starts at its newest match. When it is cleared, the note that it found stays in view.
    const around = key && !view.search && !(newDate && view.date) ? { key } : { date: view.date };
    if (newList || newDate || place === null) this.#timeline.load(view, around);
  }

  async #openFirstUser() {
    const found = await ask("users");
    if (!found || view.ns) return;
    byId("welcome").hidden = found.total > 0;
    if (found.total === 0) return;
    amend({ ns: found.users[0].ns });
    this.render();
  }

  async #readUser() {
    const user = await ask("user", { ns: view.ns });
    if (!user) return;
    this.#user = user;
    showOwner(user);
    this.#cover();
    this.#readSelection();
  }

  async #readRecall({ again = null } = {}) {
    const [request, asked] = [requestOf(view), (this.#recallAsked = Symbol())];
    dismiss("recall");
    if (request) showWaiting();
    const recall = request && (await ask("recall", request));
    if (asked !== this.#recallAsked) return;
    this.#recall = recall && { ...recall, request, again };
    showRecall(recall, view);
    this.#followRecall({ showPaths: !again });
  }

  async #readSelection() {
    const [{ ns }, { selected }] = [view, this];
    if (!this.#changed("selection", selected)) return;
    const asked = (this.#noteAsked = Symbol());
    this.#followRecall({ showPaths: view.key.length === 0 });
    dismiss("note");
    if (selected.length === 0) return showNote(null);
    const note = await ask("note", { ns, key: selected.at(-1) });
    if (asked === this.#noteAsked) showNote(note, "This note cannot be shown. It may have been erased.");
  }

  /** Updates what depends on both the recall and the selection. */
  #followRecall({ showPaths }) {
    this.#timeline.highlight(this.selected, this.#recall?.hits.map((hit) => hit.key));
    markSelected(byId("hits"), this.selected);
    this.#drawGraph(showPaths);
    this.#explain();
  }

  /** A recall's paths stay in view until a note outside them is selected. */
  async #drawGraph(showPaths) {
    const [{ selected }, recall] = [this, this.#recall];
    dismiss("graph");
    const onPath = (key) => recall.graph.nodes.some((node) => node.key === key);
    if (recall?.hits.length > 0 && (showPaths || selected.every(onPath))) {
      return this.#graph.show(recall.graph, selected, recall.hits);
    }
    // Paths that no longer hold go at once, not when the next graph arrives.
    if (selected.length === 0 || this.#graph.hasPaths) this.#graph.show(NO_GRAPH, []);
    const around = selected.length > 0 && (await ask("graph", { ns: view.ns, key: selected }));
    if (around) this.#graph.show(around, selected);
  }

  async #explain() {
    const [key, recall] = [this.selected.at(-1), this.#recall];
    dismiss("why");
    const hit = recall?.hits.find((each) => each.key === key);
    showVerdict(hit && { recalled: true, label: hit.reason });
    if (!recall || hit || key === undefined) return;
    const answer = await ask("why", { ...recall.request, key });
    if (!answer?.recalled) return answer && showVerdict(answer);
    // The store has changed since the block was read, and the two must not disagree.
    if (recall.again !== key) return this.#readRecall({ again: key });
    showVerdict({ label: "changing", sentence: "The store is changing, and recall gives this note only at times. Press Refresh." });
  }
}

/** A namespace with no notes gets a message in place of the panes, as its id may be mistyped. */
function showOwner(user) {
  const [unknown, kind] = [user?.newest === null, user?.is_user ? "User" : "Namespace"];
  if (user) fill(byId("user"), el("span.quiet", kind), el("bdi", user.name));
  else fill(byId("user"), "Pick a user");
  const counts = Object.entries(user?.counts ?? {}).filter(([, count]) => count > 0);
  byId("counts").textContent = counts.map(([noun, count]) => plural(count, noun)).join(" · ");
  fill(byId("unknown-name"), unknown && [`No ${kind.toLowerCase()} “`, el("bdi", user.name), "” is in this store"]);
  byId("unknown").hidden = !unknown;
  byId("panes").hidden = unknown || !view.ns;
  byId("welcome").hidden = true;
}

// Turning what the reader does into changes of the view.

const SHORTCUTS = { "/": "search", d: "date", q: "query", n: "detail", t: "notes", u: "user", w: "work", r: "refresh" };
const TYPED_FIELDS = { search: "search", date: "date", query: "q", "budget-number": "budget" };

const graph = new Graph(pick);
const panes = new Panes(new Timeline(), graph);
const work = new Work((changes) => go({ ...NEW_LIST, ...changes }));

/** A click selects one note. With Shift, Ctrl or Cmd it adds or removes one. */
function pick(key, event) {
  if (!(event.shiftKey || event.ctrlKey || event.metaKey)) return go({ key: [key], pane: "" });
  const others = panes.selected.filter((other) => other !== key);
  go({ key: others.length < panes.selected.length ? others : [...others, key] });
}

/** Walking down a list is one step in the history, and does not cover a narrow screen. */
function walkTo(row) {
  go({ key: [row.dataset.key], pane: narrow.matches ? "list" : "" }, { gesture: "walk" });
}

function closeNote() {
  if (isCovering()) go({ pane: "list" });
}

function useShortcut(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.closest("dialog")) return;
  if (event.key === "Escape") return closeNote();
  const id = SHORTCUTS[event.key];
  if (!id || event.target.id in TYPED_FIELDS) return;
  event.preventDefault();
  if (id === "detail" && narrow.matches) go({ key: panes.selected, pane: "" });
  else if (id !== "refresh") closeNote();
  const target = byId(id);
  if (target.matches("button")) target.click();
  else (target.matches(".list") ? target.querySelector("[tabindex='0']") : target)?.focus();
}

for (const [id, field] of Object.entries(TYPED_FIELDS)) {
  byId(id).addEventListener("input", ({ target }) => go({ [field]: target.value }, { gesture: id, typing: true }));
  byId(id).addEventListener("blur", endGesture);
  byId(id).addEventListener("keydown", ({ key }) => key === "Enter" && endGesture());
}
byId("kinds").addEventListener("change", ({ target }) => go({ kind: target.value }));
byId("panes").addEventListener("click", (event) => {
  const key = event.target.closest("[data-key]")?.dataset.key;
  if (key !== undefined) pick(key, event);
});
byId("close-note").addEventListener("click", closeNote);
byId("pick-another").addEventListener("click", () => byId("user").click());
byId("refresh").addEventListener("click", () => {
  panes.refresh();
  work.update();
});
arrowKeys(byId("timeline"), walkTo);
arrowKeys(byId("hits"), walkTo);
arrowKeys(byId("detail"));
document.addEventListener("keydown", useShortcut);
narrow.addEventListener("change", () => panes.render());
watchUsers((ns) => go({ ...NEW_LIST, ns, key: [] }));
watchQuery((key) => graph.follow(key));
watchAddress((options) => {
  byId("users-dialog").close();
  work.show(Boolean(view.work));
  panes.render(options);
});
