// The graph of links, and recall's paths through it. Labels are drawn on a canvas, as text.

import { byId, debounced, number, plural } from "./dom.js";
import cytoscape from "./vendor/cytoscape.esm.min.mjs";

const LABEL_CHARS = 42;
const PADDING = 18;
const MAX_FITTED_ZOOM = 1.1;
const QUERY = "query";

// Keys can be any text, so they never become Cytoscape's ids or selectors.
export class Graph {
  #cy;
  #given = null;
  #followed; // The key of the recalled note whose path must be among those drawn.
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
    // The pane's own size is not watched for this, as a new drawing can resize it by its legend.
    window.addEventListener("resize", debounced(() => this.#update()));
    byId("fit").addEventListener("click", () => this.#fit());
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => cy.style(graphStyle()));
  }

  get hasPaths() {
    return this.#paths.size > 0;
  }

  show(graph, selected, hits = []) {
    this.#given = { graph, selected, hits };
    this.#followed = selected.at(-1);
    this.#update();
  }

  /** Picks out the path to one recalled note, and first draws it if there was no room for it. */
  follow(key) {
    if (key !== undefined && this.hasPaths && !this.#paths.has(key)) {
      this.#followed = key;
      this.#update();
    }
    this.#trace(key);
  }

  #update() {
    if (!this.#given) return;
    const [{ graph, selected, hits }, room] = [this.#given, roomIn(byId("graph"))];
    const part = hits.length > 0 ? pathsAround(graph, hits, this.#followed, room) : nearest(graph, room);
    const drawing = JSON.stringify(part);
    if (drawing !== this.#drawn) {
      this.#drawn = drawing;
      this.#draw(part);
    }
    for (const node of this.#cy.nodes()) {
      node.toggleClass("selected", selected.includes(node.data("key")));
    }
  }

  /** Fades all but the path to one recalled note. With no such note, nothing is faded. */
  #trace(key) {
    const all = this.#cy.elements().removeClass("faded");
    if (this.#paths.has(key)) all.difference(this.#paths.get(key)).addClass("faded");
  }

  #point(node) {
    byId("graph").title = node?.data("text") ?? "";
    byId("graph").classList.toggle("pointing", node !== null);
    this.#trace(node?.data("key"));
  }

  #draw(graph) {
    const [cy, { hits }] = [this.#cy, graph];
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
    const text = caption(graph);
    byId("graph-caption").textContent = text;
    byId("graph").ariaLabel = `Graph of links. ${text}`;
    for (const entry of byId("legend").children) entry.hidden = cy.$(entry.dataset.shows).empty();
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
    source.edgesWith(target).not(".lit, .superseded, .updates").remove();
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

function caption({ nodes, edges, omitted, hits, start, total }) {
  if (nodes.length === 0) return "Select a note to see its links.";
  if (hits.length < total) {
    const drawn = `${number(start + 1)} to ${number(start + hits.length)} of ${number(total)}`;
    return `How the query reaches notes ${drawn}. Pick another in the list to see its path.`;
  }
  if (hits.length > 0) return `How the query reaches ${plural(hits.length, "note")}`;
  if (edges.length + omitted === 0) return "No links yet";
  const more = omitted > 0 ? `; no room for ${plural(omitted, "more note")}` : "";
  return `${plural(nodes.length, "note")} around the selection${more}`;
}

// Choosing the part of a graph that the pane has room to draw with readable labels.

/** The selected notes and their nearest neighbours, which the server lists first. */
function nearest(graph, room) {
  const omitted = graph.omitted + Math.max(0, graph.nodes.length - room);
  return { ...only(graph, graph.nodes.slice(0, room)), omitted, hits: [] };
}

/** The recalled notes are cut into runs, best first. This is the run that holds `key`, or the first. */
function pathsAround(graph, hits, key, room) {
  const runs = [];
  for (const [position, hit] of hits.entries()) {
    const keys = new Set([...(runs.at(-1)?.keys ?? []), ...hit.path]);
    if (runs.length > 0 && keys.size <= room) Object.assign(runs.at(-1), { keys, end: position + 1 });
    else runs.push({ keys: new Set(hit.path), start: position, end: position + 1 });
  }
  const wanted = hits.findIndex((hit) => hit.key === key);
  const { keys, start, end } = runs.find((run) => wanted < run.end);
  const nodes = runs.length === 1 ? graph.nodes.slice(0, Math.max(room, keys.size)) : graph.nodes.filter((node) => keys.has(node.key));
  return { ...only(graph, nodes), hits: hits.slice(start, end), start, total: hits.length };
}

function only(graph, nodes) {
  const keys = new Set(nodes.map((node) => node.key));
  return { nodes, edges: graph.edges.filter(({ source, target }) => keys.has(source) && keys.has(target)) };
}

// Placing the nodes: a force layout, stretched to the pane's shape, with labels kept apart.

const CELL = { width: 144, height: 76 }; // a node and its label
const DOT_OFFSET = 14; // from the cell's middle, away from the label
const ROOM_PER_NODE = { least: 1.2, most: 3.2 }; // in cells
const SEPARATING_ROUNDS = 120;
const READABLE = { cellsPerNode: 2, leastNodes: 5, mostNodes: 20 };

/** How many notes the pane holds before their labels would shrink or overlap. */
function roomIn(pane) {
  const cells = (pane.clientWidth * pane.clientHeight) / (CELL.width * CELL.height);
  const { cellsPerNode, leastNodes, mostNodes } = READABLE;
  return Math.min(mostNodes, Math.max(leastNodes, Math.floor(cells / cellsPerNode)));
}

function arrange(cy) {
  const nodes = cy.nodes();
  if (nodes.length < 2) return;
  // Starting from rings and not at random, the same graph gets the same picture.
  cy.layout({ name: "concentric", fit: false, minNodeSpacing: 60 }).run();
  const forces = { idealEdgeLength: () => 70, nodeRepulsion: () => 40000, numIter: 400 };
  cy.layout({ name: "cose", animate: false, fit: false, ...forces }).run();
  const points = nodes.map((node) => ({ ...node.position() }));
  const size = canvasSize(points.length, cy);
  stretch(points, "x", size.width);
  stretch(points, "y", size.height);
  separate(points, size);
  nodes.positions((_, index) => points[index]);
  turnLabels(nodes.filter(".note"));
}

/** A label goes on the side with fewer edges, recall's paths counting most. */
function turnLabels(notes) {
  const pull = (node, edge) => {
    const [here, there] = [node.position(), edge.connectedNodes().not(node).position()];
    const steepness = Math.sin(Math.atan2(there.y - here.y, there.x - here.x));
    return steepness * (edge.hasClass("lit") ? 3 : 1);
  };
  const downward = (node) => node.connectedEdges().reduce((sum, edge) => sum + pull(node, edge), 0);
  const above = notes.filter((node) => downward(node) > 0);
  above.addClass("label-above").shift("y", DOT_OFFSET);
  notes.not(above).shift("y", -DOT_OFFSET);
}

/** The pane itself, unless the nodes would be crowded or lost in it. */
function canvasSize(count, cy) {
  const width = Math.max(CELL.width, cy.width() - CELL.width);
  const height = Math.max(CELL.height, cy.height() - CELL.height);
  const [aspect, cells] = [width / height, (count - 1) * CELL.width * CELL.height];
  const { least, most } = ROOM_PER_NODE;
  const area = Math.min(most * cells, Math.max(least * cells, width * height));
  return { width: Math.sqrt(area * aspect), height: Math.sqrt(area / aspect) };
}

function stretch(points, axis, length) {
  const values = points.map((point) => point[axis]);
  const [low, high] = [Math.min(...values), Math.max(...values)];
  for (const point of points) point[axis] = (length * (point[axis] - low)) / (high - low || 1);
}

function separate(points, { width, height }) {
  for (let round = 0; round < SEPARATING_ROUNDS; round++) {
    points.forEach((point, index) => {
      for (let other = 0; other < index; other++) pushApart(point, points[other]);
      point.x = Math.min(width, Math.max(0, point.x));
      point.y = Math.min(height, Math.max(0, point.y));
    });
  }
}

function pushApart(a, b) {
  const [dx, dy] = [(a.x - b.x) / CELL.width, (a.y - b.y) / CELL.height];
  const distance = Math.max(Math.abs(dx), Math.abs(dy));
  if (distance >= 1) return;
  const [angle, push] = [Math.atan2(dy, dx), (1 - distance) / 2];
  const [x, y] = [Math.cos(angle) * push * CELL.width, Math.sin(angle) * push * CELL.height];
  Object.assign(a, { x: a.x + x, y: a.y + y });
  Object.assign(b, { x: b.x - x, y: b.y - y });
}

// How the graph looks, in the page's current colours.

function graphStyle() {
  const page = getComputedStyle(document.body);
  const colour = (name) => page.getPropertyValue(`--${name}`).trim();
  const line = (name) => ({ "line-color": colour(name), "target-arrow-color": colour(name) });
  const arrow = { "target-arrow-shape": "triangle" };
  const rules = {
    node: {
      width: 16,
      height: 16,
      label: "data(label)",
      color: colour("ink"),
      "background-color": colour("episode"),
      "font-family": page.fontFamily,
      "font-size": 12.5,
      "line-height": 1.15,
      "text-wrap": "wrap",
      "text-max-width": 138,
      "text-valign": "bottom",
      "text-margin-y": 5,
      "text-background-color": colour("canvas"),
      "text-background-opacity": 0.88,
      "text-background-padding": 1,
      "text-events": "yes",
      "overlay-opacity": 0,
    },
    "node.label-above": { "text-valign": "top", "text-margin-y": -5 },
    "node.fact": { shape: "round-diamond", width: 22, height: 22, "background-color": colour("fact") },
    "node.digest": { shape: "round-rectangle", "background-color": colour("digest") },
    "node.lesson": { shape: "round-triangle", width: 20, height: 20, "background-color": colour("lesson") },
    "node.superseded": { "background-color": colour("link"), color: colour("quiet") },
    "node.aside": { width: 11, height: 11, "background-opacity": 0.45, color: colour("quiet"), "font-size": 11.5 },
    "node.recalled": { "border-width": 3, "border-color": colour("lit") },
    "node.selected": {
      color: colour("ink"),
      "font-weight": "bold",
      "underlay-color": colour("episode"),
      "underlay-opacity": 0.22,
      "underlay-padding": 8,
      "underlay-shape": "ellipse",
    },
    "node.query": {
      shape: "round-rectangle",
      width: 58,
      height: 26,
      color: "#2b1a00",
      "background-color": colour("lit"),
      "font-weight": "bold",
      "text-valign": "center",
      "text-margin-y": 0,
      "text-background-opacity": 0,
    },
    edge: {
      ...line("link"),
      width: 1.3,
      events: "no",
      "curve-style": "bezier",
      "control-point-step-size": 22,
      "arrow-scale": 0.85,
    },
    "edge.thread": { ...line("episode"), ...arrow },
    "edge.source": { ...line("fact"), ...arrow },
    "edge.digest": { ...line("digest"), ...arrow },
    "edge.updates": { ...line("bad"), ...arrow },
    "edge.continues": { ...line("episode"), ...arrow, "line-style": "dashed" },
    "edge.same": { ...line("ink"), "line-style": "dotted", width: 2 },
    "edge.superseded": { ...line("bad"), ...arrow, "line-style": "dashed" },
    "edge.aside": { opacity: 0.5 },
    "edge.lit": { ...line("lit"), ...arrow, width: 2.4, "z-index": 1 },
    "edge.standing": { "line-style": "dashed", "line-dash-pattern": [3, 4] },
    ".faded": { opacity: 0.15 },
  };
  return Object.entries(rules).map(([selector, style]) => ({ selector, style }));
}
