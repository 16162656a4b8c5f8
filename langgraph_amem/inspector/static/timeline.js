// The list of a user's notes, which grows by a page as its end comes into view.

import { ask } from "./api.js";
import { arrowKeys, byId, debounced, el, fill } from "./dom.js";
import { badges, clock, day, empty, noteRow } from "./parts.js";

const SHOWN_TAGS = 2;

export class Timeline {
  #filter = {};
  #next = null;
  #lastDay = null;
  #selected = [];
  #recalled = new Set();

  constructor() {
    const reload = () => this.load(this.#filter.ns);
    byId("search").addEventListener("input", debounced(reload));
    byId("kinds").addEventListener("change", reload);
    byId("older").addEventListener("click", () => this.#loadOlder());
    arrowKeys(byId("timeline"), (row) => row.click());
    const nearEnd = (entries) => entries.at(-1).isIntersecting && this.#loadOlder();
    const margin = { root: byId("scroller"), rootMargin: "400px" };
    new IntersectionObserver(nearEnd, margin).observe(byId("older"));
  }

  /** Shows the first page, and returns its notes. */
  async load(ns) {
    const kind = byId("kinds").querySelector(":checked").value;
    this.#filter = { ns, kind, q: byId("search").value.trim() };
    this.#next = null;
    const page = await ask("timeline", this.#filter);
    if (!page) return [];
    const why = this.#filter.q ? "No note holds all of these words." : `No ${kind || "note"}s yet.`;
    fill(byId("notes"), page.notes.length === 0 && empty(why));
    byId("scroller").scrollTop = 0;
    this.#lastDay = null;
    this.#append(page);
    return page.notes;
  }

  highlight(selected, recalled) {
    this.#selected = selected;
    this.#recalled = new Set(recalled);
    this.#paint();
  }

  async #loadOlder() {
    if (!this.#next) return;
    const page = await ask("timeline", { ...this.#filter, after: this.#next });
    if (page) this.#append(page);
  }

  #append({ notes, next }) {
    for (const note of notes) {
      if (day(note.at) !== this.#lastDay) {
        this.#lastDay = day(note.at);
        byId("notes").append(el("h3", this.#lastDay));
      }
      const about = [clock(note.at), note.speaker, ...note.tags.slice(0, SHOWN_TAGS)];
      byId("notes").append(noteRow(note, el("span", about.filter(Boolean).join(" · ")), badges(note)));
    }
    this.#next = next;
    byId("older").hidden = !next;
    this.#paint();
  }

  /** The list is one stop for the Tab key; arrows move inside it. */
  #paint() {
    const rows = [...byId("notes").querySelectorAll(".row")];
    const stop = rows.find((row) => row.dataset.key === this.#selected.at(-1)) ?? rows[0];
    for (const row of rows) {
      row.ariaCurrent = this.#selected.includes(row.dataset.key) ? "true" : null;
      row.classList.toggle("recalled", this.#recalled.has(row.dataset.key));
      row.tabIndex = row === stop ? 0 : -1;
    }
  }
}
