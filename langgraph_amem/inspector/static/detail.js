// One note in full: its words, source, facts, revisions and links.

import { go, NEW_LIST } from "./address.js";
import { badge, badges, byId, day, el, empty, fields, fill, mark, moment, noteRow, plural, redraw, rejection, section, withData } from "./dom.js";

const KINDS = { episode: "Episode", fact: "Fact", digest: "Thread digest", lesson: "Lesson" };
const METADATA_NAMES = new Map([["message_id", "Message"]]);
// Each name says what the listed note is to the open one.
const LINK_NAMES = {
  previous: "turn before",
  next: "turn after",
  updates: "is updated by this note",
  updated_by: "updates this note",
  continues: "is continued by this note",
  continued_by: "continues this note",
  same: "says the same",
};

const verdict = el("div", { id: "verdict", role: "status" });
let shownKey = null;

export function showNote(note, instead = "") {
  const pane = byId("note");
  if (note?.key !== shownKey) byId("detail").scrollTop = 0;
  shownKey = note?.key;
  if (!note) return redraw(pane, instead && empty(instead));
  const others = new Map(note.mentioned.map((other) => [other.key, other]));
  const row = (key, label) => {
    const other = others.get(key);
    return other && noteRow(other, label, el("span", day(other.at)), badges(other));
  };
  const source = ({ key, quote }) => row(key, quote && el("q", { dir: "auto" }, quote));
  redraw(
    pane,
    words(note),
    verdict,
    section("Replaced by", row(note.superseded_by)),
    section("Replaces", note.replaces.map((key) => row(key))),
    section("Facts", note.facts.map((key) => row(key))),
    section(note.kind === "digest" ? "Turns that it sums up" : "Stated in", note.sources.map(source)),
    section(`Learned from ${plural(note.tickets.length, "ticket")}`, note.tickets.map((each) => ticket(each, note))),
    section("Digest of this thread", note.digests.map((key) => row(key))),
    section("Tool steps", note.steps.map(step)),
    section("Rejected proposals", note.rejections.map(rejection)),
    section("Source", origin(note)),
    section("Revisions", revisions(note, others)),
    section("Descriptors", descriptors(note)),
    section("Links", note.links.map(({ key, kind }) => row(key, badge(LINK_NAMES[kind] ?? kind)))),
    section("Stored value", note.value && el("pre", note.value)),
  );
}

/** Says whether the query recalls the open note, and if it does not, why. */
export function showVerdict(answer) {
  if (!answer) return fill(verdict);
  const title = answer.recalled ? "Recalled for this query" : "Not recalled for this query";
  fill(verdict, el("h4", title, badge(answer.label, answer.recalled ? "good" : "lit")), answer.sentence && el("p", answer.sentence));
}

function words(note) {
  const pending = note.stage && note.stage !== "failed" && badge("work pending", "lit");
  return el(
    "header",
    el("h2", mark(note), KINDS[note.kind], badges(note), pending),
    el("p.said", { dir: "auto" }, note.text),
    note.reply && el("p.reply", { dir: "auto" }, el("b", "Reply "), note.reply),
    note.unembedded && el("p.notice", "The embedder was down when this note was saved. Until its job runs, only its words find it."),
    note.error && el("p.error", note.error),
  );
}

function origin(note) {
  return fields([
    ["Time", moment(note.at)],
    ["Holds until", note.valid_until && moment(note.valid_until)],
    ["Speaker", note.speaker],
    ["Thread", note.thread_id],
    ...note.metadata.map(([name, value]) => [METADATA_NAMES.get(name) ?? name, value]),
    ["Feedback", [note.outcome, note.comment].filter(Boolean).join(": ")],
    ["Expires", note.expires_at && moment(note.expires_at)],
    ["Filter", note.filter && el("code", note.filter)],
    ["Key", el("code", note.key)],
    ["In the block", el("code", note.short_key)],
  ]);
}

function descriptors(note) {
  return fields([
    ["Subject", note.subject],
    ["Summary", note.summary],
    ["Context", note.context],
    ["Keywords", note.keywords.join(", ")],
    ["Tags", note.tags.join(", ")],
    ["Matters when", note.situations.join("; ")],
  ]);
}

/** One source of a lesson. A click opens that thread in its customer's memory. */
function ticket({ text, at, corrected, thread }, lesson) {
  const onclick = () => go({ ...NEW_LIST, ns: thread.owner.ns, search: `"${thread.id}"`, key: [thread.first_turn].filter(Boolean) });
  return el(
    "button.row.ticket",
    { disabled: !thread, onclick },
    el("span.found", thread ? [el("bdi", thread.owner.name), ", thread ", el("bdi", thread.id)] : "A ticket that is not in this store"),
    el("span.meta", el("span", day(at)), corrected && badge("corrected by a later ticket", "bad"), text !== lesson.text && el("q", { dir: "auto" }, text)),
  );
}

function step({ tool, arguments: given, result, failed }) {
  const outcome = el(failed ? "span.error" : "span.quiet", failed ? "failed: " : "→ ", result);
  return el("p.step", el("span", el("b", tool), `(${given})`), outcome);
}

// A note's revisions, newest first, each as a difference with the note that caused it.

const DIFFERENCE_TAGS = { kept: "span", added: "ins", removed: "del" };

function revisions(note, others) {
  return note.revisions.toReversed().map((each) => [revision(each, note, others), gap(each)]);
}

function revision(change, note, others) {
  const cite = (key) => {
    const other = key !== note.key && others.get(key);
    return other && withData(el("button.cite", { title: other.text }, other.text), { key });
  };
  const undone = change.undone_at && badge(`undone ${day(change.undone_at)}`, "bad");
  const when = el("span.quiet", { title: moment(change.at) }, day(change.at));
  return el(
    "div.revision",
    el("h4", `${change.number}. ${change.change}`, undone, when),
    !change.is_difference && el("p.quiet", "The revision before this one is gone, so this shows the result and not what changed."),
    fields([
      ["Cause", cite(change.caused_by)],
      ["Replaced by", cite(change.superseded_by)],
      ["Summary", difference(change.summary, "prose")],
      ["Context", difference(change.context, "prose")],
      ["Keywords", difference(change.keywords, "terms")],
      ["Tags", difference(change.tags, "terms")],
      ["Matters when", difference(change.situations, "terms")],
    ]),
  );
}

function gap({ number, dropped_before: dropped }) {
  if (dropped <= 0) return null;
  const which = dropped === 1 ? `Revision ${number - 1} is` : `Revisions ${number - dropped} to ${number - 1} are`;
  const why = "A note drops its older revisions, and those that drew on an erased note.";
  return el("div.revision.gap", el("h4", `${which} no longer kept`), el("p.quiet", why));
}

function difference(pieces, style) {
  return pieces && el(`span.${style}`, pieces.map(([change, text]) => [el(DIFFERENCE_TAGS[change], text), " "]));
}
