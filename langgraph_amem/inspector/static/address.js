// The view lives in the address, so that a reload, a bookmark, Back and Forward all restore it.

import { encode } from "./api.js";

const FIELDS = ["search", "kind", "date", "q", "budget", "pane", "work"];
export const NEW_LIST = { search: "", kind: "", date: "", pane: "", work: "" };

let render;
let lastGesture = null;

/** `ns` is the namespace, and `key` lists the selected notes. Every other field is text. */
export let view = read();

export function watchAddress(onChange) {
  render = onChange;
  window.addEventListener("popstate", () => {
    endGesture();
    view = read();
    render({ place: history.state });
  });
  render({ place: history.state, reloaded: true });
}

/**
 * Changes the view, as a new step in the browser's history. Changes with the same `gesture` in a
 * row share one step, so that Back undoes a whole typed word and not its last letter.
 */
export function go(changes, { gesture = null, ...options } = {}) {
  const next = { ...view, ...changes };
  if (write(next) === write(view)) return;
  const continues = gesture !== null && gesture === lastGesture;
  history[continues ? "replaceState" : "pushState"](history.state, "", write(next));
  [view, lastGesture] = [next, gesture];
  render(options);
}

/** Completes the address, without a new step. */
export function amend(changes) {
  view = { ...view, ...changes };
  history.replaceState(history.state, "", write(view));
}

export function endGesture() {
  lastGesture = null;
}

/** Keeps the timeline's scroll position with this step. */
export function keepPlace(place) {
  history.replaceState(place, "");
}

function read() {
  const address = new URLSearchParams(location.hash.slice(1));
  const texts = ["ns", ...FIELDS].map((name) => [name, address.get(name) ?? ""]);
  return { ...Object.fromEntries(texts), key: address.getAll("key") };
}

function write(fields) {
  const given = ["ns", "key", ...FIELDS].filter((name) => fields[name].length > 0);
  return `./#${encode(Object.fromEntries(given.map((name) => [name, fields[name]])))}`;
}
