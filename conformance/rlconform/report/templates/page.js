// Without a script the page shows everything, unfiltered, and evidence opens without a heading.
const form = document.getElementById("filters");
const all = (selector, root = document) => [...root.querySelectorAll(selector)];

const wanted = {
  "": () => true,
  problem: (state) => !["pass", "unchecked", "inapplicable"].includes(state),
  unchecked: (state) => ["unchecked", "unverified", "lost", "accepted"].includes(state),
};

function rowMatches(row, { show, text }) {
  const states = all("td:not([hidden])", row).map((cell) => cell.dataset.state);
  return states.some(wanted[show]) && row.cells[0].textContent.toLowerCase().includes(text.trim().toLowerCase());
}

function applyFilters() {
  const filters = Object.fromEntries(new FormData(form));
  for (const cell of all("[data-library]")) {
    cell.hidden = filters.library !== "" && cell.dataset.library !== filters.library;
  }
  const rows = all("tr[data-clause]");
  for (const row of rows) row.hidden = !rowMatches(row, filters);
  for (const family of all("#clauses tbody")) {
    family.hidden = !family.querySelector("tr[data-clause]:not([hidden])");
  }
  for (const card of all("[data-algorithm]")) {
    const chosen = filters.algorithm === "" || card.dataset.algorithm === filters.algorithm;
    card.hidden = !(chosen && card.querySelector("tbody:not([hidden]) td:not([hidden])"));
  }
  const shown = rows.filter((row) => !row.closest("[hidden]")).length;
  form.elements.shown.value = shown ? `${shown} of ${rows.length} rows` : "No clause matches";
}

const element = (tag, properties) => Object.assign(document.createElement(tag), properties);

// Added on opening, since thousands of copies would double the page.
function dress({ target: popover }) {
  if (popover.querySelector(".close")) return;
  const cell = popover.closest("td");
  if (cell) {
    const algorithm = cell.closest("[data-algorithm]").dataset.algorithm.toUpperCase();
    const row = cell.parentElement;
    const heading = element("h3", { textContent: `${cell.dataset.library} · ${algorithm} · ${row.dataset.clause}` });
    heading.append(row.querySelector("th small").cloneNode(true));
    popover.prepend(heading);
  }
  const onclick = () => popover.hidePopover();
  popover.prepend(element("button", { className: "close", textContent: "×", ariaLabel: "Close", onclick }));
}

document.addEventListener("beforetoggle", dress, { capture: true });

if (form) {
  form.hidden = false;
  // A link can set the filters, as in scoreboard.html?algorithm=sac&show=problem.
  for (const [name, value] of new URLSearchParams(location.search)) {
    const field = new FormData(form).has(name) && form.elements[name];
    if (field) field.value = value;
    if (field && field.selectedIndex < 0) field.value = "";
  }
  for (const type of ["input", "change"]) form.addEventListener(type, applyFilters);
  form.addEventListener("submit", (event) => event.preventDefault());
  window.addEventListener("pageshow", applyFilters);
}
