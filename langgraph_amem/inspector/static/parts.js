// The pieces that several panes show: times, badges, and a note in a list.

import { el } from "./dom.js";

const DAY = new Intl.DateTimeFormat("en-GB", { dateStyle: "medium", timeZone: "UTC" });
const TONES = { worked: "good", approved: "good", failed: "bad", rejected: "bad" };

// Times stay in the zone they were recorded in, so that days agree with the block's.
export const day = (iso) => DAY.format(new Date(iso.slice(0, 10)));
export const clock = (iso) => iso.slice(11, 16);
export function moment(iso) {
  const offset = iso.slice(-6);
  return `${day(iso)}, ${clock(iso)} UTC${offset === "+00:00" ? "" : offset}`;
}

export const number = (count) => count.toLocaleString("en");
export const plural = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const badge = (text, tone = "plain") => el(`span.badge.${tone}`, text);
export const mark = (note) => el(`i.mark.${note.kind}`, { title: note.kind });
export const empty = (text) => el("p.empty", text);

export function badges(note) {
  return [
    note.pinned && badge("pinned"),
    note.superseded && badge("replaced", "bad"),
    note.outcome && badge(note.outcome, TONES[note.outcome]),
  ];
}

/** A click on it is handled in app.js, by its key. */
export function noteRow(note, ...footer) {
  const text = el("span.excerpt", { dir: "auto" }, note.text || "(no text)");
  const row = el("button.row.note", mark(note), text, el("span.meta", footer));
  row.classList.toggle("superseded", note.superseded);
  row.dataset.key = note.key;
  return row;
}

export function section(title, ...children) {
  const content = children.flat(Infinity).filter(Boolean);
  return content.length > 0 && el("section", el("h3", title), content);
}

/** A definition list of the pairs that have a value. */
export function fields(pairs) {
  const rows = pairs.filter(([, value]) => value);
  return rows.length > 0 && el("dl", rows.map(([name, value]) => [el("dt", name), el("dd", value)]));
}
