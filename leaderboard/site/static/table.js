// Sorts, filters and collapses the tables of entries. A row stays in its section, and an ablation under its method.
"use strict";

{
  const form = document.getElementById("view-state");
  const tables = [...document.querySelectorAll("table[data-sorts]")];
  const boardTable = document.querySelector("table.board");
  const getEntryRows = (parent) => [...parent.querySelectorAll("tr[data-key]")];
  const initialRowsByBody = new Map(tables.flatMap((table) => [...table.tBodies]).map((body) => [body, getEntryRows(body)]));
  const compareNames = new Intl.Collator("en", { numeric: true }).compare;
  const FADE_WIDTH = 24; // pixels at the right edge of a clipped table
  const parseList = (text) => text.split(",").filter(Boolean);

  // Drop the case and punctuation of `text` and delimit its numbers: "ViT-B/32" matches "vit-b-32", but "2" does not.
  const normalizeText = (text) => text.toLowerCase().replace(/\p{N}+/gu, "<$&>").replace(/[^\p{L}\p{N}<>]/gu, "");

  // Return whether each whitespace-separated term of `query` occurs in `text`.
  const matchesQuery = (text, query) => query.split(/\s+/).every((term) => normalizeText(text).includes(normalizeText(term)));

  // Return whether `row` passes the searches and the filters in `state`.
  function matchesFilters(row, state) {
    return (
      matchesQuery(row.dataset.names, state.search) &&
      matchesQuery(row.dataset.training, state.training) &&
      ["backbone", "status"].every((name) => !state[name] || row.dataset[name] === state[name]) &&
      (!state.top || row.classList.contains("top"))
    );
  }

  // Sort `table` by `order`: a column name, with a leading minus for descending. "" restores the initial order.
  // Returns the header of that column, if there is one.
  function sortTable(table, order) {
    const headers = [...table.querySelectorAll("[data-column]")];
    const sign = order.startsWith("-") ? -1 : 1;
    const sortHeader = headers.find((header) => header.dataset.column === order.slice(sign < 0 ? 1 : 0));
    for (const header of headers) header.removeAttribute("aria-sort");
    (sortHeader ?? table.querySelector("[data-default]"))?.setAttribute("aria-sort", sortHeader && sign < 0 ? "descending" : "ascending");
    const compareKeys = sortHeader?.dataset.column === "entry" ? compareNames : (a, b) => a - b;
    const getKey = (row) => (sortHeader ? row.cells[sortHeader.cellIndex].dataset.sort : "");
    const focusedElement = document.activeElement;
    for (const body of table.tBodies) {
      // A missing value goes last in either order.
      const rows = initialRowsByBody.get(body).toSorted((a, b) => (getKey(a) === "") - (getKey(b) === "") || sign * compareKeys(getKey(a), getKey(b)));
      const getChildRows = (parentKey) => rows.filter((row) => row.dataset.method === parentKey);
      body.append(...getChildRows(undefined).flatMap((row) => [row, ...getChildRows(row.dataset.key)]));
    }
    focusedElement.focus({ preventScroll: true }); // moving a row removes the focus from it
    return sortHeader;
  }

  // Scroll the container of the column `header` horizontally, if that column is beyond its right edge.
  function revealColumn(header) {
    const container = header.closest(".scroll");
    const overflow = header.getBoundingClientRect().right + FADE_WIDTH - container.getBoundingClientRect().right;
    container.scrollLeft += Math.max(0, overflow);
  }

  // Show the rows of `table` for which `isVisible(row, isCollapsed)` is true. Ablations are collapsed unless their
  // method is in `expandedKeys`.
  function filterTable(table, expandedKeys, isVisible) {
    for (const body of table.tBodies) {
      const rows = initialRowsByBody.get(body);
      for (const row of rows) {
        row.hidden = !isVisible(row, Boolean(row.dataset.method) && !expandedKeys.includes(row.dataset.method));
        row.querySelector(".fold")?.setAttribute("aria-expanded", expandedKeys.includes(row.dataset.key));
      }
      body.hidden = rows.every((row) => row.hidden);
    }
  }

  // Return the `isVisible` predicate of `filterTable` for the filters in `state`.
  // A search shows exactly its matches. Other filters keep the controls beside their matches, for reference.
  function createBoardFilter(state) {
    if (state.search.trim() || state.training.trim()) return (row) => matchesFilters(row, state);
    const hasMatch = getEntryRows(boardTable).some((row) => matchesFilters(row, state));
    return (row, isCollapsed) => (row.closest(".control-rows") ? hasMatch : !isCollapsed && matchesFilters(row, state));
  }

  // Return a summary of the board's view: how many rows it shows, and the column `sortHeader` that orders them.
  function describeView(visibleCount, sortHeader) {
    if (!visibleCount) return "No match";
    const order = sortHeader ? `, sorted by ${sortHeader.dataset.column}, ${sortHeader.getAttribute("aria-sort")}` : "";
    return `${visibleCount} of ${getEntryRows(boardTable).length} entries${order}`;
  }

  const { setField } = ConceptBench.bindForm(form, async (state, isCurrent) => {
    boardTable?.classList.toggle("shallow", !state.deep);
    const sortHeaderByTable = new Map(tables.map((table) => [table, sortTable(table, state[table.dataset.sorts])]));
    for (const [table, sortHeader] of sortHeaderByTable) {
      filterTable(table, parseList(state.open), table === boardTable ? createBoardFilter(state) : (_, isCollapsed) => !isCollapsed);
      if (sortHeader) revealColumn(sortHeader);
    }
    if (!boardTable) return;
    const keys = getEntryRows(boardTable).filter((row) => !row.hidden).map((row) => row.dataset.key);
    form.querySelector("output").value = describeView(keys.length, sortHeaderByTable.get(boardTable));
    await ConceptBench.updateExportLinks({ keys, showsAllColumns: Boolean(state.deep) }, form.dataset.version, isCurrent);
  });

  for (const title of document.querySelectorAll(".sorts")) {
    const header = title.closest("th");
    const button = ConceptBench.createElement("button", "sorts", ...title.childNodes);
    title.replaceWith(button);
    button.addEventListener("click", () => {
      const currentOrder = header.getAttribute("aria-sort");
      const isAscending = currentOrder ? currentOrder === "descending" : header.dataset.first === "ascending";
      setField(header.closest("table").dataset.sorts, (isAscending ? "" : "-") + header.dataset.column);
    });
  }

  for (const button of document.querySelectorAll(".fold")) {
    button.hidden = false;
    button.addEventListener("click", () => {
      const expandedKeys = new Set(parseList(form.elements.open.value));
      const { key } = button.closest("tr").dataset;
      if (!expandedKeys.delete(key)) expandedKeys.add(key);
      setField("open", [...expandedKeys].join(","));
    });
  }
}
