// Shows one section of the report at a time, filters its lists, and draws the sequence diagrams.
// Text from an agent is inserted into the DOM only as text nodes.

/**
 * An event, as serialized by `Row` in traffic.rs.
 * @typedef {[transcript: number, seq: number, ms: number, shape: string, label: string, text: string,
 *   omittedBytes: number, findings: number[]]} Row
 */

const ROW_HEIGHT = 28;
const OVERSCAN_ROW_COUNT = 10;
/** @type {Record<string, string>} */
const DIRECTIONS = {
  client: "editor to agent",
  agent: "agent to editor",
  model: "agent and model",
  stderr: "the agent's stderr",
  note: "the harness's note",
};

/**
 * @template {Element} T
 * @param {string} selector
 * @param {new () => T} type
 * @param {ParentNode} root
 */
function findElement(selector, type, root = document) {
  const found = root.querySelector(selector);
  if (!(found instanceof type)) throw new Error(`no element matches ${selector}`);
  return found;
}

/** @param {string} id */
const getById = (id) => findElement(`#${id}`, HTMLElement);

/** @param {string} selector @param {ParentNode} root */
const findAll = (selector, root = document) => /** @type {HTMLElement[]} */ ([...root.querySelectorAll(selector)]);

/** @param {string} tag @param {string} className @param {(Node | string)[]} children */
function createElement(tag, className, ...children) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children);
  return element;
}

/** @param {HTMLElement[]} links @param {(link: HTMLElement) => boolean} isCurrent */
function markCurrent(links, isCurrent) {
  for (const link of links) link.ariaCurrent = isCurrent(link) ? "true" : null;
}

/**
 * Filters the items of `list` whenever its search input or its select element changes.
 * @param {HTMLElement} list
 */
function attachListFilter(list) {
  const items = findAll("[data-item]", list);
  if (items.length === 0) return;
  const search = findElement("input", HTMLInputElement, list);
  const kind = findElement("select", HTMLSelectElement, list);
  const applyFilter = () => {
    const words = search.value.toLowerCase().split(/\s+/);
    for (const item of items) {
      const text = item.textContent.toLowerCase();
      const isOfKind = !kind.value || item.querySelector(`.tag.${kind.value}`) !== null;
      item.hidden = !isOfKind || !words.every((word) => text.includes(word));
    }
    const visibleCount = items.filter((item) => !item.hidden).length;
    findElement("output", HTMLElement, list).textContent = `${visibleCount} of ${items.length}`;
    if (list.id === "index") updateTabStop();
  };
  list.addEventListener("input", applyFilter);
  list.addEventListener("reset", () => {
    search.value = kind.value = "";
    applyFilter();
  });
  applyFilter();
}

/**
 * Escapes control and bidirectional formatting characters, which could hide or reorder adjacent text.
 * @param {string} text
 */
function escapeControlCharacters(text) {
  const escapeCharacter = (/** @type {string} */ character) =>
    `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return text.replace(/(?!\n)[\p{Cc}\u2028-\u202e\u2066-\u2069]/gu, escapeCharacter);
}

/**
 * Indents and highlights JSON. It tokenizes `text`, since parsing would round large numbers and
 * drop duplicate keys, which may be the violation that a finding reports.
 * @param {string} text
 * @returns {(Node | string)[]}
 */
function formatJson(text) {
  if (!/^\s*[{[]/.test(text)) return [text];
  let depth = 0;
  const newline = () => `\n${"  ".repeat(Math.max(0, Math.min(depth, 20)))}`;
  const tokens = text.match(/"(?:[^"\\]|\\.)*"?|\{\}|\[\]|[{}[\],:]|[^\s"{}[\],:]+/g) ?? [];
  return tokens.map((token, index) => {
    if (token.startsWith('"')) return createElement("span", tokens[index + 1] === ":" ? "key" : "string", token);
    if (token === "{" || token === "[") depth += 1;
    if (token === "}" || token === "]") {
      depth -= 1;
      return newline() + token;
    }
    if (token === "{" || token === "[" || token === ",") return token + newline();
    return token === ":" ? ": " : token;
  });
}

/** @param {string} shape */
const getDirection = (shape) => DIRECTIONS[shape.split(" ")[0]];

/** @param {number} index @param {string[]} selectors Selectors of the finding's text that the link quotes. */
function createFindingLink(index, selectors) {
  const finding = getById(`finding-${index}`);
  const texts = selectors.map((selector) => findElement(selector, HTMLElement, finding).textContent);
  const link = createElement("a", finding.className, texts.join(": "));
  link.setAttribute("href", `#${finding.id}`);
  return link;
}

/** @param {Row | undefined} row */
function showDetail(row) {
  findElement("details", HTMLElement, getById("detail")).hidden = !row;
  const [transcript, seq, ms, shape, , text, omittedBytes, findings] = row ?? [0, 0, 0, "", "", "", 0, []];
  const omissionNote = omittedBytes > 0 ? `; ${omittedBytes} bytes omitted` : "";
  getById("origin").textContent = row
    ? `${getDirection(shape)}, at ${ms} ms; line ${seq} of transcript ${transcript + 1}${omissionNote}`
    : "There is no event to show.";
  getById("citations").replaceChildren(...findings.map((index) => createFindingLink(index, ["h2", ".message"])));
  const json = document.createDocumentFragment();
  const escaped = escapeControlCharacters(text);
  for (const node of shape === "stderr" ? [escaped] : formatJson(escaped)) json.append(node);
  getById("json").replaceChildren(json);
  getById("raw").textContent = escaped;
}

/** One scenario's events, as a virtualized list: only the rows in the viewport have DOM elements. */
class Diagram {
  view = getById("diagram");
  search = findElement("#search", HTMLInputElement);
  withStderr = findElement("#with-stderr", HTMLInputElement);
  withChecks = findElement("#with-checks", HTMLInputElement);
  scenario = -1;
  /** @type {Row[]} */
  rows = [];
  /** Indexes of the rows that match the filters. @type {number[]} */
  visibleIndexes = [];
  /** The selected row's index in `visibleIndexes`. */
  cursor = 0;

  constructor() {
    this.view.addEventListener("scroll", () => this.renderRows());
    new ResizeObserver(() => this.renderRows()).observe(this.view);
    this.view.addEventListener("keydown", (event) => this.handleKey(event));
    this.view.addEventListener("click", (event) => {
      this.navigateToRow(Math.floor((event.clientY - getById("rows").getBoundingClientRect().top) / ROW_HEIGHT));
    });
    getById("stage").addEventListener("input", () => this.filterRows(this.visibleIndexes[this.cursor] ?? 0));
  }

  /** @param {number} scenario @param {number | undefined} row By default, the first that a finding cites. */
  openScenario(scenario, row) {
    const link = getById(`scenario-${scenario}`);
    if (scenario !== this.scenario) this.rows = JSON.parse(getById(`traffic-${scenario}`).textContent);
    this.scenario = scenario;
    getById("title").textContent = findElement(".name", HTMLElement, link).textContent;
    getById("outcome").textContent = link.dataset.about ?? "";
    /** @type {number[]} */
    const findings = JSON.parse(link.dataset.findings ?? "[]");
    getById("causes").replaceChildren(...findings.flatMap((index) => [createFindingLink(index, ["h2 code"]), " "]));
    markCurrent(findAll("#names a"), (candidate) => candidate === link);
    updateTabStop();
    link.scrollIntoView({ block: "nearest" });
    if (row !== undefined) this.search.value = "";
    this.filterRows(row ?? Math.max(0, this.rows.findIndex((candidate) => candidate[7].length > 0)));
  }

  /** @param {number} requestedIndex The row to select. If it is filtered out, the next visible row is selected. */
  filterRows(requestedIndex) {
    const query = this.search.value.toLowerCase();
    this.visibleIndexes = [];
    for (const [index, [, , , shape, label, text]] of this.rows.entries()) {
      if (shape === "stderr" && !this.withStderr.checked) continue;
      if (shape === "note check" && !this.withChecks.checked) continue;
      if (query && !label.toLowerCase().includes(query) && !text.toLowerCase().includes(query)) continue;
      this.visibleIndexes.push(index);
    }
    getById("shown").textContent = `${this.visibleIndexes.length} of ${this.rows.length}`;
    getById("rows").style.height = `${this.visibleIndexes.length * ROW_HEIGHT}px`;
    const position = Math.max(0, this.visibleIndexes.findIndex((index) => index >= requestedIndex));
    const visibleRowCount = Math.floor(this.view.clientHeight / ROW_HEIGHT);
    this.view.scrollTop = position < visibleRowCount ? 0 : (position - Math.floor(visibleRowCount / 2)) * ROW_HEIGHT;
    this.selectRow(position);
  }

  /** @param {KeyboardEvent} event */
  handleKey(event) {
    const page = Math.floor(this.view.clientHeight / ROW_HEIGHT);
    const steps = { ArrowUp: -1, ArrowDown: 1, PageUp: -page, PageDown: page, Home: -Infinity, End: Infinity };
    const step = new Map(Object.entries(steps)).get(event.key);
    if (step === undefined || event.altKey || event.metaKey) return;
    event.preventDefault();
    this.navigateToRow(this.cursor + step);
  }

  /** Selects the row at `position`, and sets the URL fragment to link to it. @param {number} position */
  navigateToRow(position) {
    if (this.visibleIndexes.length === 0) return;
    this.selectRow(Math.max(0, Math.min(position, this.visibleIndexes.length - 1)));
    history.replaceState(null, "", `#scenario-${this.scenario}-${this.visibleIndexes[this.cursor]}`);
  }

  /** @param {number} position */
  selectRow(position) {
    this.cursor = position;
    const top = position * ROW_HEIGHT;
    this.view.scrollTop = Math.min(top, Math.max(this.view.scrollTop, top + ROW_HEIGHT - this.view.clientHeight));
    this.renderRows();
    showDetail(this.rows[this.visibleIndexes[position]]);
  }

  renderRows() {
    const first = Math.max(0, Math.floor(this.view.scrollTop / ROW_HEIGHT) - OVERSCAN_ROW_COUNT);
    const count = Math.ceil(this.view.clientHeight / ROW_HEIGHT) + 2 * OVERSCAN_ROW_COUNT;
    const elements = this.visibleIndexes.slice(first, first + count).map((index, offset) => {
      const [, , ms, shape, label, , , findings] = this.rows[index];
      const position = first + offset;
      const arrow = createElement("div", "", createElement("span", "", label));
      const element = createElement("div", `row ${shape}`, createElement("time", "", `${ms} ms`), arrow);
      element.classList.toggle("cited", findings.length > 0);
      Object.assign(element.style, { top: `${position * ROW_HEIGHT}px`, height: `${ROW_HEIGHT}px` });
      return Object.assign(element, {
        id: `row-${position}`,
        title: label,
        role: "option",
        ariaLabel: `${getDirection(shape)}: ${label}`,
        ariaSelected: String(position === this.cursor),
        ariaPosInSet: String(position + 1),
        ariaSetSize: String(this.visibleIndexes.length),
      });
    });
    getById("rows").replaceChildren(...elements);
    const selected = elements.find((element) => element.ariaSelected === "true");
    this.view.setAttribute("aria-activedescendant", selected?.id ?? "");
  }
}

/** Gives the scenario list a single tab stop (roving tabindex); the arrow keys move within the list. */
function updateTabStop() {
  const links = findAll("#names a:not([hidden])");
  const tabStop = links.find((link) => link.ariaCurrent) ?? links[0];
  for (const link of links) link.tabIndex = link === tabStop ? 0 : -1;
}

/** @param {KeyboardEvent} event */
function handleScenarioListKey(event) {
  const links = findAll("#names a:not([hidden])");
  const currentIndex = links.findIndex((link) => link === event.target);
  const indexByKey = { ArrowUp: currentIndex - 1, ArrowDown: currentIndex + 1, Home: 0, End: links.length - 1 };
  const next = links[new Map(Object.entries(indexByKey)).get(event.key) ?? -1];
  if (!next) return;
  event.preventDefault();
  location.replace(`#${next.id}`);
}

/** Shows the target of the URL fragment: a section, a finding, a scenario, or a row as in `#scenario-3-17`. */
function showLocationHash() {
  const [, id, row] = /^#([a-z]+(?:-\d+)?)(?:-(\d+))?$/.exec(location.hash) ?? [];
  const target = id ? document.getElementById(id) : null;
  const activeSection =
    target?.closest("section") ?? getById(document.querySelector("article") ? "findings" : "scenarios");
  for (const section of findAll("main > section")) section.hidden = section !== activeSection;
  markCurrent(findAll("nav a"), (link) => link.getAttribute("href") === `#${activeSection.id}`);
  if (target?.hidden) target.closest("[data-filtered]")?.dispatchEvent(new Event("reset"));

  if (activeSection.id === "scenarios") {
    const defaultLink =
      document.querySelector("#names [aria-current]") ?? document.querySelector("#names a:has(.failed)");
    const link = target?.closest("#names a") ?? defaultLink ?? document.querySelector("#names a");
    if (link) diagram.openScenario(Number(link.id.split("-")[1]), row === undefined ? undefined : Number(row));
  }
  if (target?.matches("article")) target.scrollIntoView();
  else window.scrollTo(0, 0);
  (row === undefined ? target : diagram.view)?.focus({ preventScroll: true });
}

const diagram = new Diagram();
for (const list of findAll("[data-filtered]")) attachListFilter(list);
getById("names").addEventListener("keydown", handleScenarioListKey);
window.addEventListener("hashchange", showLocationHash);
document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target instanceof HTMLInputElement) return;
  event.preventDefault();
  const isInDiagram = event.target instanceof Element && event.target.closest("#stage, #detail");
  (isInDiagram ? diagram.search : findAll("section:not([hidden]) [type=search]")[0])?.focus();
});
showLocationHash();
