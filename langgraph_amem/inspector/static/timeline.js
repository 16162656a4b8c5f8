// The list of a user's notes, which grows by a page as either end comes into view.

import { go, keepPlace } from "./address.js";
import { ask, dismiss } from "./api.js";
import { badges, byId, clock, day, debounced, el, empty, fill, markSelected, noteRow, redraw, rejection, withData } from "./dom.js";

const SHOWN_TAGS = 2;
const HEADING_PX = 32;
// For each end of the list, the page's field that continues it, and the parameter to send that in.
const ENDS = { newer: ["previous", "before"], older: ["next", "after"] };
const TOP = { cursor: "", offset: 0 };
const NONE = {
  current: "No fact holds now.",
  failed: "No background work has failed for this user.",
  rejected: "No note of this user holds a rejected proposal.",
  lesson: "There is no lesson here. Lessons are kept in a shared namespace, which is listed after the users.",
  digest: "No thread has a digest yet.",
};

export class Timeline {
  #list = byId("notes");
  #scroller = byId("scroller");
  #filter = null; // It is null while a new list loads, so that no page is added to the old one.
  #selected = [];
  #recalled = new Set();

  constructor() {
    for (const end of Object.keys(ENDS)) {
      byId(end).addEventListener("click", () => this.#grow(end));
      const near = (entries) => entries.at(-1).isIntersecting && this.#grow(end);
      new IntersectionObserver(near, { root: this.#scroller, rootMargin: "400px" }).observe(byId(end));
    }
    this.#scroller.addEventListener("scroll", debounced(() => this.#filter && this.#settle()));
  }

  /** The first row in view and its distance from the top. At the very top, new notes may come in above. */
  get place() {
    if (this.#scroller.scrollTop === 0 && byId("newer").hidden) return TOP;
    const [row] = this.#inView();
    return row ? { cursor: row.dataset.cursor, offset: this.#offset(row) } : TOP;
  }

  clear() {
    this.#stop();
    fill(this.#list);
    for (const id of ["newer", "older", "jumped"]) byId(id).hidden = true;
  }

  /** Opens at `place`, or else at a date, or at the note with `key`, or at the top. */
  async load({ ns, kind, search }, { place, date = "", key = "" }) {
    this.#stop();
    const filter = { ns, kind, q: search.trim() };
    const page = await ask("timeline", { ...filter, ...(place ? { around: place.cursor } : { date, key }) });
    if (!page) return;
    const why = filter.q ? "No note holds all of these words." : (NONE[kind] ?? `No ${kind || "note"}s yet.`);
    redraw(this.#list, page.notes.length === 0 && empty(why), byDay(page.notes));
    for (const end of Object.keys(ENDS)) this.#setEnd(end, page);
    this.#filter = filter;

    const anchor = page.notes.find((note) => note.key === page.anchor);
    const missed = date && anchor && !anchor.at.startsWith(date);
    notify(missed && `Nothing on ${day(date)}. The list is at ${day(anchor.at)}.`);
    this.#scroller.scrollTop = 0;
    if (place) this.#restore(place);
    else if (anchor && date) this.#restore({ cursor: anchor.cursor, offset: HEADING_PX });
    else if (anchor) this.#reveal(this.#row(anchor.key));
    this.#settle();
  }

  /** Brings a note into view. If the search or the filter hides it, the list stays and says so. */
  async follow(view, key) {
    dismiss("follow");
    const row = this.#filter && this.#row(key);
    if (row) {
      if (byId("jumped").querySelector("button")) notify(null);
      this.#reveal(row);
      return this.#settle();
    }
    if (this.#filter?.q || this.#filter?.kind) {
      const page = await ask("timeline", { ...this.#filter, key }, "follow");
      if (!page) return;
      const widen = el("button.cite", { onclick: () => go({ search: "", kind: "" }) }, "Show it among all notes");
      if (!page.anchor) return notify("The selected note is not in this list.", widen);
    }
    await this.load(view, { key });
  }

  highlight(selected, recalled) {
    this.#selected = selected;
    this.#recalled = new Set(recalled);
    this.#paint();
  }

  #settle() {
    keepPlace(this.place);
    this.#paint();
  }

  #stop() {
    this.#filter = null;
    for (const channel of ["timeline", "follow", "newer", "older"]) dismiss(channel);
  }

  async #grow(end) {
    if (!this.#filter || byId(end).hidden) return;
    const page = await ask("timeline", { ...this.#filter, [ENDS[end][1]]: byId(end).value }, end);
    if (!page) return;
    const [place, added] = [this.place, byDay(page.notes)];
    this.#list[end === "older" ? "append" : "prepend"](...added);
    let last;
    for (const heading of this.#list.querySelectorAll("h3")) {
      if (heading.textContent === last) heading.remove();
      last = heading.textContent;
    }
    this.#setEnd(end, page);
    this.#restore(place);
    this.#paint();
  }

  #setEnd(end, page) {
    const cursor = page[ENDS[end][0]];
    Object.assign(byId(end), { value: cursor, hidden: !cursor });
  }

  /** If the note at that place is gone, the one that followed it takes its place. */
  #restore({ cursor, offset }) {
    if (!cursor) return;
    const rows = this.#rows();
    const time = (text) => Number.parseInt(text, 10);
    const row =
      rows.find((each) => each.dataset.cursor === cursor) ??
      rows.find((each) => time(each.dataset.cursor) <= time(cursor)) ??
      rows.at(-1);
    if (row) this.#scroller.scrollTop += this.#offset(row) - offset;
  }

  /** Only the list scrolls. On a narrow screen, `scrollIntoView` would move the page too. */
  #reveal(row) {
    const [offset, room] = [this.#offset(row), this.#scroller.clientHeight - row.offsetHeight];
    const wanted = this.#inView().includes(row) ? Math.min(offset, room) : room / 2;
    this.#scroller.scrollTop += offset - Math.max(HEADING_PX, wanted);
  }

  #paint() {
    markSelected(this.#list, this.#selected, this.#inView());
    for (const row of this.#rows()) row.classList.toggle("recalled", this.#recalled.has(row.dataset.key));
  }

  #rows() {
    return [...this.#list.querySelectorAll(".row")];
  }

  /** A row that shows only under the day's heading does not count. */
  #inView() {
    const height = this.#scroller.clientHeight;
    return this.#rows().filter((row) => this.#offset(row) + row.offsetHeight > HEADING_PX && this.#offset(row) < height);
  }

  #row(key) {
    return this.#rows().find((row) => row.dataset.key === key);
  }

  #offset(row) {
    return row.getBoundingClientRect().top - this.#scroller.getBoundingClientRect().top;
  }
}

function notify(...message) {
  fill(byId("jumped"), message).hidden = !message[0];
}

function byDay(notes) {
  return notes.flatMap((note, position) => {
    const about = [note.kind !== "lesson" && clock(note.at), { digest: "thread digest", lesson: "lesson" }[note.kind], note.speaker, ...note.tags.slice(0, SHOWN_TAGS)];
    const row = noteRow(note, el("span", about.filter(Boolean).join(" · ")), badges(note));
    row.append(...(note.rejections ?? []).map(rejection));
    const sameDay = position > 0 && day(notes[position - 1].at) === day(note.at);
    return [...(sameDay ? [] : [el("h3", day(note.at))]), withData(row, { cursor: note.cursor })];
  });
}
