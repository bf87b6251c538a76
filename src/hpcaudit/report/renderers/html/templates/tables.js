"use strict";
// Names come from the measured program. They reach the page only through textContent, never as markup.
const data = JSON.parse(document.getElementById("data").textContent);

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function duration(seconds, digits = 3) {
  const [unit, scale] = [["s", 1], ["ms", 1e-3], ["us", 1e-6]].find(([, scale]) => seconds >= scale) ?? ["s", 1];
  return `${Number((seconds / scale).toPrecision(digits))} ${unit}`;
}

function percent(fraction) {
  return `${(100 * fraction).toFixed(1)}%`;
}

function sortBy(table, header) {
  const isNumeric = header.classList.contains("n");
  const order = header.getAttribute("aria-sort");
  const descending = order ? order === "ascending" : isNumeric;
  for (const other of table.tHead.rows[0].cells) other.removeAttribute("aria-sort");
  header.setAttribute("aria-sort", descending ? "descending" : "ascending");
  const cell = (body) => body.rows[0].cells[header.cellIndex];
  const compare = isNumeric
    ? (a, b) => (a.dataset.v ?? 0) - (b.dataset.v ?? 0)
    : (a, b) => a.textContent.localeCompare(b.textContent, "en", { numeric: true });
  const unmeasuredLast = (a, b) => ("v" in b.dataset) - ("v" in a.dataset);
  const bodies = [...table.tBodies];
  bodies.sort((a, b) => unmeasuredLast(cell(a), cell(b)) || compare(cell(a), cell(b)) * (descending ? -1 : 1));
  table.append(...bodies);
}

for (const table of document.querySelectorAll(".sortable")) {
  const [rows, leading] = [table.tBodies.length, Number(table.dataset.leading)];
  const more = element("button", { className: "more" });
  let isFolded = rows > leading + 2;
  if (isFolded) table.after(more);
  function fold() {
    [...table.tBodies].forEach((body, index) => (body.hidden = isFolded && index >= leading));
    more.textContent = isFolded ? `Show all ${rows} rows` : "Show fewer";
  }
  more.onclick = () => {
    isFolded = !isFolded;
    fold();
  };
  table.addEventListener("click", ({ target }) => {
    if (target.closest("th")) {
      sortBy(table, target.closest("th"));
      fold();
    }
    if (target.matches(".opener")) {
      const source = target.closest("tbody").rows[1];
      source.hidden = !source.hidden;
      target.setAttribute("aria-expanded", !source.hidden);
    }
  });
  fold();
}

// In a notebook's frame, a link to a section would load the notebook's own address.
for (const link of document.querySelectorAll("nav a")) {
  link.onclick = (event) => {
    event.preventDefault();
    document.querySelector(link.getAttribute("href")).scrollIntoView();
  };
}

