// The two dialogs: picking a user, and background work with its summary in the bar.

import { go, view } from "./address.js";
import { ask } from "./api.js";
import { arrowKeys, badge, byId, closeOnBackdrop, debounced, el, empty, fields, fill, moment, number, plural, redraw, section, withData } from "./dom.js";

// The dialog that picks a user, or another namespace that holds notes.

export function watchUsers(onPick) {
  const [dialog, search] = [byId("users-dialog"), byId("user-search")];
  let entered = false; // Enter can be pressed before the list for the typed text has come.

  function pick(ns) {
    dialog.close();
    onPick(ns);
  }

  function row(user) {
    const notes = el("span.quiet", plural(user.notes, "note"));
    const button = el("button.row.user", { onclick: () => pick(user.ns) }, el("bdi", user.name), notes);
    return withData(button, { focus: user.ns });
  }

  async function list() {
    const q = search.value.trim();
    const found = await ask("users", { q }, "picker");
    if (!found || !dialog.open || q !== search.value.trim()) return;
    const more = found.total - found.users.length;
    redraw(
      byId("users"),
      q && !found.meant && found.total > 0 && el("p.notice", `No user has exactly the id “${q}”. Choose from the list.`),
      section("Users", found.users.filter((user) => user.is_user).map(row)),
      section("Other namespaces", found.users.filter((user) => !user.is_user).map(row)),
      more > 0 && empty(`${number(more)} more. Type to narrow the list.`),
      found.total === 0 && empty("No such user has notes."),
    );
    if (entered && found.meant) pick(found.meant);
    else if (entered) byId("users").querySelector(".row")?.focus();
    entered = false;
  }

  byId("user").addEventListener("click", () => {
    search.value = "";
    entered = false;
    fill(byId("users"));
    dialog.showModal();
    list();
  });
  search.addEventListener("input", debounced(list));
  search.addEventListener("keydown", ({ key, isComposing }) => {
    entered = key === "Enter" && !isComposing;
    if (entered) list();
  });
  arrowKeys(dialog);
  closeOnBackdrop(dialog);
}

// Pending and failed background work: a summary in the bar, and a dialog with the jobs.

const POLL_MS = 5000;
const FIRST_JOBS = 50;
const STAGES = {
  draft: "turn still running",
  index: "to be indexed",
  evolve: "waiting for the LLM",
  moving: "being moved",
  failed: "failed",
};

export class Work {
  #dialog = byId("work-dialog");
  #wanted = { failed: FIRST_JOBS, pending: FIRST_JOBS };
  #listed = null;
  #rejections = null;
  #onPick;

  constructor(onPick) {
    this.#onPick = onPick;
    byId("work").addEventListener("click", () => go({ work: "open" }));
    byId("close-work").addEventListener("click", () => this.#dialog.close());
    this.#dialog.addEventListener("close", () => !this.#dialog.open && go({ work: "" }));
    arrowKeys(this.#dialog);
    closeOnBackdrop(this.#dialog);
    this.#poll();
  }

  show(open) {
    if (open === this.#dialog.open) return;
    if (!open) return this.#dialog.close();
    this.#dialog.showModal();
    this.#listed = this.#rejections = null;
    this.update();
  }

  async update() {
    const summary = await ask("work", { failed: 0, pending: 0 });
    if (!summary) return;
    showSummary(summary.status);
    // The lists can be long, so they are read only when they are in view and may have changed.
    const listing = JSON.stringify([summary.status, this.#wanted]);
    if (!this.#dialog.open || listing === this.#listed) return;
    const work = await ask("work", this.#wanted, "jobs");
    if (!work) return;
    this.#showJobs(work);
    // Counting these reads the notes, so it is done once for each opening.
    this.#rejections ??= await ask("rejections", { ns: view.ns });
    if (!this.#rejections) return;
    this.#listed = listing;
    this.#showJobs(work);
  }

  async #poll(first = true) {
    if (first || !document.hidden) await this.update();
    setTimeout(() => this.#poll(false), POLL_MS);
  }

  #showJobs({ status, jobs }) {
    const list = (state) => [
      jobs[state].map((job) => jobRow(job, this.#onPick)),
      status[state] > this.#wanted[state] && this.#more(state, status[state] - this.#wanted[state]),
    ];
    const retry = el("p.quiet", el("code", "store.retry_failed()"), " queues these again.");
    redraw(
      byId("jobs"),
      warnings(status).map(([, sentence]) => el("p.notice", sentence)),
      isIdle(status) && empty("Nothing is waiting, and nothing has failed."),
      section("Last error", status.last_error && el("p.error", status.last_error)),
      section("Rejected proposals", rejected(this.#rejections, this.#onPick)),
      section("Since this process opened the store", usage(status)),
      section("Failed, newest first", status.failed > 0 && retry, list("failed")),
      section("Pending, oldest first", list("pending")),
    );
  }

  /** Each click doubles the list, so that a long one takes few. */
  #more(state, left) {
    const shown = this.#wanted[state];
    const onclick = async ({ currentTarget }) => {
      // The button may go, so the keyboard carries on from the last job.
      currentTarget.previousElementSibling.focus({ preventScroll: true });
      this.#wanted[state] = 2 * shown;
      await this.update();
    };
    const label = left > shown ? `Show ${number(shown)} more of ${number(left)}` : `Show ${number(left)} more`;
    return withData(el("button.control.more", { onclick }, label), { focus: state });
  }
}

/** What holds work up or has lost a note, each as a word for the bar and a sentence for the dialog. */
function warnings({ reachable, over_budget: overBudget, unembedded, unsent, dropped }) {
  return [
    reachable === false && ["server down", "The Qdrant server does not answer. These counts are the last known."],
    overBudget && ["over budget", "The LLM's daily budget of tokens is used up, so notes wait for it."],
    unembedded > 0 && [`${number(unembedded)} not embedded`, `Waiting for the embedder, and found only by their words until then: ${plural(unembedded, "note")}.`],
    unsent > 0 && [`${number(unsent)} unsent`, `Waiting in this process for the server: ${plural(unsent, "note")}.`],
    dropped > 0 && [`${number(dropped)} lost`, `Lost while the server was away: ${plural(dropped, "note")}.`],
  ].filter(Boolean);
}

const isIdle = (status) => status.pending + status.failed + warnings(status).length === 0;

function showSummary(status) {
  const { pending, failed } = status;
  fill(
    byId("work-summary"),
    pending > 0 && badge(`${number(pending)} pending`, "lit"),
    failed > 0 && badge(`${number(failed)} failed`, "bad"),
    warnings(status).map(([word]) => badge(word, "bad")),
    isIdle(status) && badge("all done", "good"),
  );
}

function chore(job) {
  if (job.is_move) return "Moving another namespace into this one";
  return job.learning_from ? `Learning a lesson from the thread ${job.learning_from}` : "Clearing the traces of an erased or replaced note";
}

function jobRow(job, onPick) {
  const tries = job.attempts > 0 && plural(job.attempts, "attempt");
  const about = [job.owner.name, `since ${moment(job.queued)}`, tries].filter(Boolean);
  const state = badge(STAGES[job.stage] ?? job.stage, job.stage === "failed" ? "bad" : "lit");
  const row = el(
    "button.row.job",
    { disabled: !job.note, onclick: () => onPick({ ns: job.owner.ns, key: [job.note.key] }) },
    el("span.excerpt", job.note?.text ?? chore(job)),
    el("span.meta", state, el("span", about.join(" · "))),
    job.error && el("span.error", job.error),
  );
  return withData(row, { focus: JSON.stringify([job.owner.ns, job.note?.key]) });
}

function rejected(found, onPick) {
  if (!found) return el("p.quiet", "Counting…");
  const where = found.read_only_first ? `This user's notes and ${number(found.read_only_first)} others` : "The store's notes";
  const row = ({ ns, name, rejected: count }) => {
    const onclick = () => onPick({ ns, kind: "rejected", key: [] });
    return withData(el("button.row.user", { onclick }, el("bdi", name), el("span.quiet", plural(count, "proposal"))), { focus: ns });
  };
  return [el("p", `${where} hold ${plural(found.total, "proposal")} of the LLM that the checks rejected.`), found.owners.map(row)];
}

function usage(status) {
  return fields([
    ["LLM calls", number(status.llm_calls)],
    ["Tokens", `${number(status.input_tokens)} in, ${number(status.output_tokens)} out`],
    ["Errors", number(status.errors)],
  ]);
}
