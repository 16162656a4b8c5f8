// One note in full: its words, source, facts, revisions and links.

import { byId, el, fill } from "./dom.js";
import { badge, badges, day, empty, fields, mark, moment, noteRow, section } from "./parts.js";

const METADATA_NAMES = new Map([["message_id", "Message"]]);
const LINK_NAMES = { previous: "turn before", next: "turn after" };
const DIFFERENCE_TAGS = { kept: "span", added: "ins", removed: "del" };

export function showNote(note) {
  const pane = byId("detail");
  if (!note) return fill(pane, empty("Select a note to see where it came from and how it changed."));
  const others = new Map(note.mentioned.map((other) => [other.key, other]));
  const row = (key, label) => {
    const other = others.get(key);
    return other && noteRow(other, el("span", label ?? day(other.at)), badges(other));
  };
  fill(
    pane,
    words(note),
    section("Replaced by", row(note.superseded_by)),
    section("Replaces", note.replaces.map((key) => row(key))),
    section("Facts", note.facts.map((key) => row(key))),
    section("Stated in", note.sources.map(({ key, quote }) => row(key, `“${quote}”`))),
    section("Tool steps", note.steps.map(step)),
    section("Source", source(note)),
    section("Revisions", note.revisions.toReversed().map((each) => revision(each, note, others))),
    section("Descriptors", descriptors(note)),
    section("Links", note.links.map(({ key, kind }) => row(key, LINK_NAMES[kind] ?? kind))),
    section("Stored value", note.value && el("pre", note.value)),
  );
  pane.scrollTop = 0;
}

function words(note) {
  const failed = note.job?.stage === "failed";
  const states = [
    note.standing && !note.superseded && badge("standing"),
    badges(note),
    note.job && (failed ? badge("work failed", "bad") : badge("work pending", "lit")),
  ];
  return el(
    "header",
    el("h2", mark(note), note.kind === "fact" ? "Fact" : "Episode", states),
    el("p.said", { dir: "auto" }, note.text),
    note.reply && el("p.reply", { dir: "auto" }, el("b", "Reply "), note.reply),
    note.job?.error && el("p.error", note.job.error),
  );
}

function source(note) {
  return fields([
    ["Time", moment(note.at)],
    ["Speaker", note.speaker],
    ["Thread", note.thread_id],
    ...note.metadata.map(([name, value]) => [METADATA_NAMES.get(name) ?? name, value]),
    ["Feedback", [note.outcome, note.comment].filter(Boolean).join(": ")],
    ["Expires", note.expires_at && moment(note.expires_at)],
    ["Key", el("code", note.key)],
  ]);
}

function descriptors(note) {
  return fields([
    ["Subject", note.subject],
    ["Context", note.context],
    ["Keywords", note.keywords.join(", ")],
    ["Tags", note.tags.join(", ")],
  ]);
}

function step({ tool, arguments: given, result, failed }) {
  const outcome = el(failed ? "span.error" : "span.quiet", failed ? "failed: " : "→ ", result);
  return el("p.step", el("span", el("b", tool), `(${given})`), outcome);
}

function revision(change, note, others) {
  const cite = (label, key) => {
    const other = key !== note.key && others.get(key);
    if (!other) return null;
    const button = el("button.cite", { title: other.text }, other.text);
    button.dataset.key = key;
    return [label, button];
  };
  const undone = change.undone_at && badge(`undone ${day(change.undone_at)}`, "bad");
  const when = el("span.quiet", { title: moment(change.at) }, day(change.at));
  const lines = [
    cite("Cause", change.caused_by),
    cite("Replaced by", change.superseded_by),
    ["Context", difference(change.context, "prose")],
    ["Keywords", difference(change.keywords, "terms")],
    ["Tags", difference(change.tags, "terms")],
  ];
  const title = el("h4", `${change.number}. ${change.change}`, undone, when);
  return el("div.revision", title, fields(lines.filter(Boolean)));
}

function difference(pieces, style) {
  if (pieces.every(([change]) => change === "kept")) return null;
  return el(`span.${style}`, pieces.map(([change, text]) => [el(DIFFERENCE_TAGS[change], text), " "]));
}
