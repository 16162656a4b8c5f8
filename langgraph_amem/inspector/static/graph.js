// The graph of links, and recall's paths through it. Labels are drawn on a canvas, as text.

import { arrange } from "./arrange.js";
import { byId } from "./dom.js";
import { graphStyle } from "./graph-style.js";
import { plural } from "./parts.js";
import cytoscape from "./vendor/cytoscape.esm.min.mjs";

const LABEL_CHARS = 42;
const PADDING = 18;
const MAX_FITTED_ZOOM = 1.1;
const QUERY = "query";

// Keys can be any text, so they never become Cytoscape's ids or selectors.
export class Graph {
  #cy;
  #drawn = null;
  #paths = new Map();

  constructor(onPick) {
    const container = byId("graph");
    const limits = { minZoom: 0.1, maxZoom: 2.5, autounselectify: true, boxSelectionEnabled: false };
    const cy = (this.#cy = cytoscape({ container, style: graphStyle(), ...limits }));
    cy.on("tap", "node.note", (event) => onPick(event.target.data("key"), event.originalEvent));
    cy.on("mouseover", "node.note", ({ target }) => this.#point(target));
    cy.on("mouseout", "node.note", () => this.#point(null));
    cy.on("resize", () => this.#fit());
    byId("fit").addEventListener("click", () => this.#fit());
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => cy.style(graphStyle()));
  }

  get hasPaths() {
    return this.#paths.size > 0;
  }

  show(graph, selected, hits = []) {
    const drawing = JSON.stringify([graph, hits]);
    if (drawing !== this.#drawn) this.#draw(graph, hits);
    this.#drawn = drawing;
    for (const node of this.#cy.nodes()) {
      node.toggleClass("selected", selected.includes(node.data("key")));
    }
  }

  /** Fades all but the path to one recalled note; with no such note, restores the rest. */
  trace(key) {
    const all = this.#cy.elements().removeClass("faded");
    if (this.#paths.has(key)) all.difference(this.#paths.get(key)).addClass("faded");
  }

  #point(node) {
    byId("graph").title = node?.data("text") ?? "";
    byId("graph").classList.toggle("pointing", node !== null);
    this.trace(node?.data("key"));
  }

  #draw(graph, hits) {
    const cy = this.#cy;
    cy.elements().remove();
    const nodes = new Map(graph.nodes.map((note) => [note.key, cy.add(noteNode(note))]));
    for (const { source, target, kind } of graph.edges) {
      this.#connect(nodes.get(source), nodes.get(target), kind);
    }
    this.#paths = new Map();
    if (hits.length > 0) this.#light(hits, nodes);
    cy.resize();
    arrange(cy);
    this.#fit();
    const text = caption(graph, hits);
    byId("graph-caption").textContent = text;
    byId("graph").ariaLabel = `Graph of links. ${text}`;
  }

  #light(hits, nodes) {
    const cy = this.#cy;
    cy.elements().addClass("aside");
    const query = cy.add({ data: { id: QUERY, label: "Query" }, classes: QUERY });
    const standing = new Set(hits.filter((hit) => hit.reason === "standing").map((hit) => hit.key));
    for (const hit of hits) {
      let [path, last] = [query, query];
      for (const node of hit.path.map((key) => nodes.get(key)).filter(Boolean)) {
        const always = last === query && standing.has(node.data("key"));
        const edge = this.#litEdge(last, node).toggleClass("standing", always);
        [path, last] = [path.union(edge).union(node), node];
      }
      path.removeClass("aside");
      nodes.get(hit.key)?.addClass("recalled");
      this.#paths.set(hit.key, path);
    }
  }

  /** It takes the place of the link that it follows. A correction stays in view beside it. */
  #litEdge(source, target) {
    source.edgesWith(target).not(".lit, .superseded").remove();
    const drawn = source.edgesTo(target).filter(".lit");
    return drawn.nonempty() ? drawn : this.#connect(source, target, "lit");
  }

  #connect(source, target, classes) {
    return this.#cy.add({ data: { source: source.id(), target: target.id() }, classes });
  }

  #fit() {
    const cy = this.#cy;
    cy.fit(undefined, PADDING);
    if (cy.zoom() > MAX_FITTED_ZOOM) cy.zoom(MAX_FITTED_ZOOM).center();
  }
}

function noteNode({ key, kind, text, superseded }) {
  const classes = ["note", kind, ...(superseded ? ["superseded"] : [])];
  return { group: "nodes", data: { key, text, label: label(text) }, classes };
}

/** Cut short, with breaks in long words, since Cytoscape wraps only at spaces. */
function label(text) {
  const letters = [...text.replace(/\s+/g, " ").replace(/\S{18}(?=\S)|[\u2e80-\ud7af]{10}/gu, "$& ")];
  if (letters.length <= LABEL_CHARS) return letters.join("");
  return `${letters.slice(0, LABEL_CHARS).join("").replace(/[\s,.]+\S{0,12}$/u, "")}…`;
}

function caption({ nodes, edges, omitted }, hits) {
  if (nodes.length === 0) return "Select a note to see its links.";
  if (hits.length > 0) return `How the query reaches ${plural(hits.length, "note")}`;
  if (edges.length === 0) return "No links yet";
  const more = omitted > 0 ? `; no room for ${plural(omitted, "more neighbour")}` : "";
  return `${plural(nodes.length, "note")} around the selection${more}`;
}
