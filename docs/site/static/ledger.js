// Sorts and filters the table of claims. Without scripts it is a plain table.
document.addEventListener("DOMContentLoaded", () => {
  const table = document.getElementById("ledger");
  if (!table) return;
  const form = document.getElementById("filters");
  const rows = [...table.tBodies[0].rows];
  const texts = new Map(rows.map((row) => [row, [...row.cells].map((cell) => cell.textContent.toLowerCase())]));

  function filter() {
    const { words, ...chosen } = Object.fromEntries(new FormData(form));
    const wanted = words.toLowerCase().match(/not \S+|\S+/g) ?? []; // Apart, those two find its opposite too.
    for (const row of rows) {
      const text = texts.get(row).join(" ");
      const fits = Object.entries(chosen).every(([name, value]) => !value || row.dataset[name] === value);
      row.hidden = !fits || !wanted.every((word) => text.includes(word));
    }
    form.querySelector("output").value = `${rows.filter((row) => !row.hidden).length} of ${rows.length} claims`;
  }

  // Each click moves on: ascending, descending, and the first order again.
  function sort(header) {
    const order = { none: "ascending", ascending: "descending", descending: "none" }[header.ariaSort ?? "none"];
    const sign = { none: 0, ascending: 1, descending: -1 }[order];
    const key = (row) => texts.get(row)[header.cellIndex];
    const { compare } = new Intl.Collator("en", { numeric: true });
    for (const each of header.parentNode.cells) each.ariaSort = each === header ? order : "none";
    table.tBodies[0].append(...[...rows].sort((a, b) => sign * compare(key(a), key(b))));
  }

  form.addEventListener("input", filter);
  form.addEventListener("submit", (event) => event.preventDefault());
  addEventListener("pageshow", filter); // The browser restores the choices when the reader comes back.
  for (const header of table.tHead.rows[0].cells) header.addEventListener("click", () => sort(header));
});
