window.MathJax = {
  jax: ["input/TeX", "output/SVG"],
  extensions: ["tex2jax.js"],
  TeX: { extensions: ["AMSmath.js", "AMSsymbols.js"] },
  SVG: { font: "STIX-Web" },
  // Only what Sphinx marked as mathematics is typeset, so a dollar or a backslash in an output stays what it is.
  tex2jax: { ignoreClass: "page", processClass: "math" },
  messageStyle: "none",
  showMathMenu: false,
};

document.addEventListener("DOMContentLoaded", () => {
  // "Table 2" and "Loo Table 2" both put the page items/loo-table-2 first.
  const item = new URLSearchParams(location.search).get("q")?.toLowerCase().match(/\w+/g)?.join("-");
  if (item && window.Scorer) {
    Scorer.score = ([page, , , , score]) => score + 100 * (page.startsWith("items/") && page.endsWith(item));
  }
  // Sphinx marks the words of the last search in all text. That fails in an icon's title, and it breaks a formula.
  document.querySelectorAll("svg *, .math, script, style").forEach((each) => each.classList.add("nohighlight"));
});
