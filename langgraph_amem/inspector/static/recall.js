// The query box, its budget, and the block with the reason for each note.

import { arrowKeys, byId, debounced, el, fill } from "./dom.js";
import { badge, day, noteRow, number } from "./parts.js";

const REASONS = {
  standing: () => "shown for any query",
  linked: (via) => `from “${via}”`,
  correction: (via) => `corrects “${via}”`,
};

export function watchQuery({ onChange, onPoint }) {
  const changed = debounced(onChange);
  const [slider, box] = [byId("budget"), byId("budget-number")];
  byId("query").addEventListener("input", changed);
  for (const [moved, other] of [[slider, box], [box, slider]]) {
    moved.addEventListener("input", () => {
      if (moved.value === "" || !moved.validity.valid) return;
      other.value = moved.value;
      changed();
    });
  }
  const hits = byId("hits");
  arrowKeys(hits, (row) => row.click());
  for (const name of ["pointerover", "focusin"]) {
    hits.addEventListener(name, ({ target }) => onPoint(target.closest(".row")?.dataset.key));
  }
  for (const name of ["pointerleave", "focusout"]) hits.addEventListener(name, () => onPoint());
}

/** The parameters of the recall that is asked for, or null if the box is empty. */
export function currentQuery() {
  const [q, box] = [byId("query").value, byId("budget-number")];
  const budget = box.value !== "" && box.validity.valid ? box.valueAsNumber : byId("budget").value;
  return q.trim() ? { q, budget } : null;
}

export function showRecall(recall) {
  byId("recall").hidden = !recall;
  if (!recall) return;
  byId("tokens").textContent = `${number(recall.tokens)} of ${number(recall.budget)} tokens`;
  fill(byId("block"), recall.text.split(/(?<=\n)/).map(blockLine)).hidden = !recall.text;
  byId("no-block").hidden = Boolean(recall.text);
  const texts = new Map(recall.graph.nodes.map((node) => [node.key, node.text]));
  fill(byId("hits"), recall.hits.map((hit) => hitRow(hit, texts)));
}

/** Framing is dimmed. The characters stay exactly the block's. */
function blockLine(line, position) {
  const framing = position < 2 || /^(\[[^\]]*\]|<\/memory>)\s*$/.test(line);
  return el(framing ? "span.quiet" : "span", line);
}

function hitRow(hit, texts) {
  const why = REASONS[hit.reason]?.(texts.get(hit.path.at(-2)) ?? "another note") ?? day(hit.at);
  const score = hit.score > 0 && el("code", { title: "Score" }, hit.score.toFixed(2));
  return noteRow(hit, badge(hit.reason, hit.reason === "matched" ? "plain" : "lit"), el("span", { title: why }, why), score);
}
