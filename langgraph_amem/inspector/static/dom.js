// Building and wiring elements. Strings only ever become text nodes, never markup.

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

export function debounced(action) {
  let timer;
  return () => {
    clearTimeout(timer);
    timer = setTimeout(action, TYPING_PAUSE_MS);
  };
}

/** Up and down arrows move through a list's rows, and from its search box into them. */
export function arrowKeys(container, onArrive = () => {}) {
  container.addEventListener("keydown", (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    const stops = [...container.querySelectorAll("input[type=search], .row")];
    if (!step || !stops.includes(event.target)) return;
    event.preventDefault();
    const next = stops[stops.indexOf(event.target) + step];
    next?.focus();
    if (next?.matches(".row")) onArrive(next);
  });
}

export function closeOnBackdrop(dialog) {
  dialog.addEventListener("click", (event) => {
    if (event.target === dialog) dialog.close();
  });
}
