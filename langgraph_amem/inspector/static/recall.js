// The query box, its budget, and the block with the reason for each note.

import { go } from "./address.js";
import { badge, byId, day, debounced, el, fill, noteRow, number, plural, redraw, setValue } from "./dom.js";

const DEFAULT_BUDGET = 1500;
const MAX_BUDGET = 100_000;
const SLIDER_RANGE = 4000;
const FRAME = /^(Quoted from earlier .*|\w{3} \d{4}-\d\d-\d\d[^:]*|---|\.\.\.|<\/?memory>)\s*$/;
const ASIDES = /(^>|\[cut: key \w+\](?=\n))/;
const REASONS = {
  recent: () => "from the last conversation",
  standing: () => "shown for any query",
  linked: (via) => `from “${via}”`,
  correction: (via) => `corrects “${via}”`,
};

export function watchQuery(onPoint) {
  const [slider, box] = [byId("budget"), byId("budget-number")];
  // A drag gives more changes than a browser lets a page write to its history.
  const slid = debounced(() => go({ budget: box.value }, { gesture: "slider" }));
  slider.addEventListener("input", () => {
    box.value = slider.value;
    slid();
  });
  byId("query").addEventListener("keydown", (event) => {
    if (event.key === "Enter" && !event.shiftKey && !event.isComposing) event.preventDefault();
  });
  const hits = byId("hits");
  for (const name of ["pointermove", "focusin"]) {
    hits.addEventListener(name, ({ target }) => onPoint(target.closest(".row")?.dataset.key));
  }
  for (const name of ["pointerleave", "focusout"]) hits.addEventListener(name, () => onPoint());
}

export function showQuery(view) {
  const [slider, box, budget] = [byId("budget"), byId("budget-number"), budgetOf(view)];
  setValue(byId("query"), view.q);
  setValue(box, view.budget);
  box.ariaInvalid = budget === null;
  if (budget === null) return;
  if (document.activeElement !== slider) slider.max = Math.max(SLIDER_RANGE, budget);
  slider.value = budget;
}

/** The parameters of the recall that the view asks for, or null if it asks for none. */
export function requestOf(view) {
  const budget = budgetOf(view);
  return view.q.trim() && budget !== null ? { ns: view.ns, q: view.q, budget } : null;
}

/** Dims the last block until the next one comes. */
export function showWaiting() {
  byId("recall").hidden = false;
  byId("recall").ariaBusy = true;
  byId("tokens").textContent = "Recalling…";
}

export function showRecall(recall, view) {
  const notice = noticeOf(recall, view);
  fill(byId("query-notice"), notice).hidden = !notice;
  Object.assign(byId("recall"), { hidden: !recall, ariaBusy: false });
  byId("tokens").textContent = recall ? `${number(recall.tokens)} of ${number(recall.budget)} tokens` : "";
  fill(byId("block"), recall?.text.split(/(?<=\n)/).map(blockLine)).hidden = !recall?.text;
  const why = recall?.embedder_error ? "No note shares enough words with the query, or none fits the budget." : "Nothing is relevant, or nothing fits the budget.";
  fill(byId("no-block"), `No block. ${why}`).hidden = recall?.text !== "";
  const notes = new Map(recall?.graph.nodes.map((node) => [node.key, node]));
  redraw(byId("hits"), recall?.hits.map((hit) => hitRow(hit, notes)));
}

/** Takes 12000, 12,000 and 12 000 alike. It is null if the text is no budget. */
function budgetOf(view) {
  const digits = view.budget.trim().replace(/(?<=\d)[\s,.'_](?=\d{3}(\D|$))/g, "");
  if (!digits) return DEFAULT_BUDGET;
  return /^\d+$/.test(digits) && Number(digits) <= MAX_BUDGET ? Number(digits) : null;
}

function noticeOf(recall, view) {
  if (budgetOf(view) === null) return `The budget must be a whole number of tokens from 0 to ${number(MAX_BUDGET)}.`;
  if (!recall) return null;
  const [all, read] = [number(recall.query_chars), number(recall.read_chars)];
  return [
    recall.embedder_error && `The embedder is down, so recall matched words only and may have missed notes. (${recall.embedder_error})`,
    recall.unembedded > 0 && `Found only by their words until the embedder has read them: ${plural(recall.unembedded, "note")}.`,
    all !== read && `The query has ${all} characters. Recall reads ${read} of them, from its start and its end, as it does for an agent.`,
  ].filter(Boolean).join(" ");
}

/** The frame, the quotation marks and the keys are dimmed. The characters stay exactly the block's. */
function blockLine(line) {
  if (FRAME.test(line)) return el("span.quiet", line);
  if (line.startsWith("The user's own standing")) return el("b", line);
  return line.split(ASIDES).map((piece, position) => (position % 2 ? el("span.quiet", piece) : piece));
}

function hitRow(hit, notes) {
  const note = notes.get(hit.key);
  if (!note) return null; // It was erased just after the recall.
  const why = REASONS[hit.reason]?.(notes.get(hit.path.at(-2))?.text ?? "another note") ?? day(note.at);
  const score = hit.score > 0 && el("code", { title: "Score" }, hit.score.toFixed(2));
  return noteRow(note, badge(hit.reason, hit.reason === "matched" ? "plain" : "lit"), el("span", { title: why }, why), score);
}
