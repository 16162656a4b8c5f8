// Building and wiring elements, the keyboard's focus, and the pieces that several panes show.
// Strings only ever become text nodes, never markup.

const TYPING_PAUSE_MS = 160;

export const byId = (id) => document.getElementById(id);

/** `el("p.quiet", {title}, ...children)`. The properties are optional; empty children are skipped. */
export function el(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  if (children[0]?.constructor === Object) Object.assign(element, children.shift());
  return fill(element, children);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter(Boolean));
  return element;
}

export function withData(element, data) {
  Object.assign(element.dataset, data);
  return element;
}

/** Sets a field, unless it holds the value already, as that would move the caret. */
export function setValue(field, value) {
  if (field.value !== value) field.value = value;
}

export function debounced(action) {
  let timer;
  return () => {
    clearTimeout(timer);
    timer = setTimeout(action, TYPING_PAUSE_MS);
  };
}

export function closeOnBackdrop(dialog) {
  dialog.addEventListener("click", (event) => {
    if (event.target === dialog) dialog.close();
  });
}

// The keyboard: a list is one stop for Tab, arrows move inside it, and a redraw keeps the focus.

const ROWS = ".row:enabled";

const identity = (element) => element.dataset.focus ?? element.dataset.key;

/** Like `fill`, but the focus moves to the focused element's successor, or else to the container. */
export function redraw(container, ...children) {
  const focused = document.activeElement;
  const hadFocus = focused !== container && container.contains(focused);
  const namesakes = () => [...container.querySelectorAll("button")].filter((each) => identity(each) === identity(focused));
  const position = hadFocus ? namesakes().indexOf(focused) : -1;
  fill(container, children);
  for (const list of [container, ...container.querySelectorAll(".list")]) {
    if (list.matches(".list")) setTabStop(list);
  }
  if (hadFocus) (namesakes()[position] ?? container).focus({ preventScroll: true });
}

/** Tab enters a list at the focused row, or else at the selected or first one, preferring `inView`. */
function setTabStop(list, inView = []) {
  const rows = [...list.querySelectorAll(ROWS)];
  const near = inView.length > 0 ? inView : rows;
  const stop = rows.find((row) => row === document.activeElement) ?? near.find((row) => row.ariaCurrent) ?? near[0];
  for (const row of rows) row.tabIndex = row === stop ? 0 : -1;
}

/** Arrows, Home and End move through the rows. The down arrow also leads there from a search box. */
export function arrowKeys(container, onArrive = () => {}) {
  container.addEventListener("keydown", (event) => {
    const stops = [...container.querySelectorAll(`input[type=search], ${ROWS}`)];
    const [here, rows] = [stops.indexOf(event.target), stops.filter((stop) => stop.matches(ROWS))];
    const ends = rows.includes(event.target) ? { Home: rows[0], End: rows.at(-1) } : {};
    const moves = { ArrowDown: stops[here + 1], ArrowUp: stops[here - 1], ...ends };
    if (here < 0 || !(event.key in moves)) return;
    event.preventDefault();
    moves[event.key]?.focus();
    if (rows.includes(moves[event.key])) onArrive(moves[event.key]);
  });
  container.addEventListener("focusin", ({ target }) => {
    if (target.matches(ROWS)) setTabStop(target.closest(".list"));
  });
}

// The pieces that several panes show: times, badges, and a note in a list.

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
export const mark = (note) => el(`i.mark.${note.kind}`, { title: note.kind, role: "img" });
export const empty = (text) => el("p.empty", text);

export function badges(note) {
  return [
    note.pinned && badge("pinned"),
    note.standing && !note.superseded && badge("standing"),
    note.superseded && badge("replaced", "bad"),
    note.valid_until && badge(`until ${day(note.valid_until)}`),
    note.outcome && badge(note.outcome, TONES[note.outcome]),
    note.stage === "failed" && badge("work failed", "bad"),
    note.rejected > 0 && badge(`${plural(note.rejected, "proposal")} rejected`),
  ];
}

/** A note in a list, with where a search matched it. app.js handles a click on it, by its key. */
export function noteRow(note, ...footer) {
  const matches = note.matches ?? [];
  const inText = matches[0]?.[0] === "Text";
  const text = inText ? el("span.found", marked(matches[0][1])) : el("span.excerpt", note.text || "(no text)");
  const elsewhere = matches.slice(inText ? 1 : 0).map(([field, pieces]) => el("span.found.quiet", `${field}: `, el("bdi", marked(pieces))));
  const row = el("button.row.note", mark(note), Object.assign(text, { dir: "auto" }), elsewhere, el("span.meta", footer));
  row.classList.toggle("superseded", note.superseded);
  return withData(row, { key: note.key });
}

export const rejection = ({ proposed, reason }) => el("span.rejection", el("span", { dir: "auto" }, proposed), el("span.error", reason));

const marked = (pieces) => pieces.map((piece, position) => (position % 2 ? el("mark", piece) : piece));

export function markSelected(list, selected, inView) {
  for (const row of list.querySelectorAll(".row")) {
    row.ariaCurrent = selected.includes(row.dataset.key) ? "true" : null;
  }
  setTabStop(list, inView);
}

/** Nothing, if it has no content. Its rows are one stop for the Tab key. */
export function section(title, ...children) {
  const content = children.flat(Infinity).filter(Boolean);
  return content.length > 0 && el("section.list", el("h3", title), content);
}

/** A definition list of the pairs that have a value. */
export function fields(pairs) {
  const rows = pairs.filter(([, value]) => value);
  return rows.length > 0 && el("dl", rows.map(([name, value]) => [el("dt", name), el("dd", value)]));
}
