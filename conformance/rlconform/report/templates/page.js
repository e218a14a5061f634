// Filtering is the only thing that needs a script: without one, the page shows everything.
const form = document.getElementById("filters");
const all = (selector, root = document) => [...root.querySelectorAll(selector)];

const wanted = {
  "": () => true,
  problem: (state) => !["pass", "unchecked", "inapplicable"].includes(state),
  unchecked: (state) => ["unchecked", "unverified", "lost", "accepted"].includes(state),
};

function rowMatches(row, { show, text }) {
  const states = all("td:not([hidden])", row).map((cell) => cell.dataset.state);
  return states.some(wanted[show]) && row.dataset.text.toLowerCase().includes(text.trim().toLowerCase());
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
