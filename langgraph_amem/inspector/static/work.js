// Pending and failed background work: a summary in the bar, and a dialog with the jobs.

import { ask } from "./api.js";
import { arrowKeys, byId, closeOnBackdrop, el, fill } from "./dom.js";
import { badge, empty, fields, moment, number, plural, section } from "./parts.js";

const POLL_MS = 5000;
const STAGES = {
  draft: "turn still running",
  index: "to be indexed",
  evolve: "waiting for the LLM",
  failed: "failed",
};

/** Keeps the work up to date, and returns a function that reads it at once. */
export function watchWork(onPick) {
  const dialog = byId("work-dialog");
  let shown;

  function pick({ owner, note }) {
    dialog.close();
    onPick(owner.ns, note.key);
  }

  async function update() {
    const work = await ask("work");
    // Redrawing the same jobs would only take the focus away.
    if (!work || JSON.stringify(work) === shown) return;
    shown = JSON.stringify(work);
    showSummary(work.status);
    showJobs(work, pick);
  }

  async function poll() {
    if (!document.hidden || !shown) await update();
    setTimeout(poll, POLL_MS);
  }

  byId("work").addEventListener("click", () => {
    dialog.showModal();
    update();
  });
  byId("close-work").addEventListener("click", () => dialog.close());
  arrowKeys(dialog);
  closeOnBackdrop(dialog);
  poll();
  return update;
}

function showSummary({ pending, failed }) {
  fill(
    byId("work"),
    "Background work",
    pending > 0 && badge(`${number(pending)} pending`, "lit"),
    failed > 0 && badge(`${number(failed)} failed`, "bad"),
    pending + failed === 0 && badge("all done", "good"),
  );
}

function showJobs({ status, jobs }, pick) {
  const list = (state) => {
    const more = status[state] - jobs[state].length;
    return [jobs[state].map((job) => jobRow(job, pick)), more > 0 && empty(`${number(more)} more.`)];
  };
  const retry = el("p.quiet", el("code", "store.retry_failed()"), " queues these again.");
  fill(
    byId("jobs"),
    status.pending + status.failed === 0 && empty("Nothing is waiting, and nothing has failed."),
    section("Failed", list("failed"), status.failed > 0 && retry),
    section("Pending", list("pending")),
    section("Last error", status.last_error && el("p.error", status.last_error)),
    section("Since this process opened the store", usage(status)),
  );
}

function jobRow(job, pick) {
  const tries = job.attempts > 0 && plural(job.attempts, "attempt");
  const about = [job.owner.name, `queued ${moment(job.queued)}`, tries].filter(Boolean);
  const state = badge(STAGES[job.stage] ?? job.stage, job.stage === "failed" ? "bad" : "lit");
  return el(
    "button.row.job",
    { disabled: !job.note, onclick: () => pick(job) },
    el("span.excerpt", job.note?.text ?? "Clearing the traces of an erased or replaced note"),
    el("span.meta", state, el("span", about.join(" · "))),
    job.error && el("span.error", job.error),
  );
}

function usage(status) {
  return fields([
    ["LLM calls", number(status.llm_calls)],
    ["Tokens", `${number(status.input_tokens)} in, ${number(status.output_tokens)} out`],
    ["Rejected", `${plural(status.rejected, "part")} of proposals`],
    ["Errors", number(status.errors)],
  ]);
}
