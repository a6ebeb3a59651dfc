// Assembles the exports in the browser, from fragments that Python formatted.
"use strict";

// Point each export link at a file with the entries `keys`, in that order, unless `isCurrent()` has become false.
// If `showsAllColumns` is true, a format that has a variant with all columns uses it.
ConceptBench.updateExportLinks = async ({ keys, showsAllColumns }, version, isCurrent) => {
  const exportByFormat = await ConceptBench.loadPayload("exports.js", version);
  if (!isCurrent()) return;
  for (const link of document.querySelectorAll("[data-format]")) {
    const { format } = link.dataset;
    const variant = (showsAllColumns && exportByFormat[`all.${format}`]) || exportByFormat[format];
    const { rows, before, after, separator, page_head, page_foot, page_size } = variant;
    const fragments = [before];
    const step = page_size ?? keys.length;
    for (let start = 0; start < keys.length; start += step) {
      fragments.push(page_head, keys.slice(start, start + step).map((key) => rows[key]).join(separator), page_foot);
    }
    if (link.protocol === "blob:") URL.revokeObjectURL(link.href);
    link.href = URL.createObjectURL(new Blob([...fragments, after], { type: "application/octet-stream" }));
  }
};
