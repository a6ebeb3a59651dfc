// The failure browser: filters, sorts and paginates the rows.
"use strict";

{
  const { loadPayload, getAttributes, getOutcome, getRowValues, createCard, OUTCOME_FILTERS } = ConceptBench;
  const form = document.getElementById("view-state");
  const cardList = document.getElementById("cards");
  const moreButton = document.getElementById("more");
  const hiddenMatchesLink = document.getElementById("hidden-matches");
  const { version, taskType } = form.dataset;
  const PAGE_SIZE = 24;

  // By the `order` parameter. Adjacent rows often share a caption, so the default spreads them by the golden ratio.
  const SORT_KEYS = {
    mixed: (row) => (row * 0.618033988749895) % 1,
    rows: (row) => row,
    hardest: (row, rows) => -rows.missCounts[row],
    worst(row, rows, entry) {
      const values = getRowValues(entry, row);
      const { trueCount } = getAttributes(rows, row);
      return taskType === "retrieve" ? -values[0] : Math.min(...values.slice(0, trueCount)) - Math.max(...values.slice(trueCount));
    },
  };

  const splitWords = (text) => text.toLowerCase().match(/[\p{L}\p{N}]+/gu) ?? [];
  const formatCount = (count) => count.toLocaleString("en");

  // Return a predicate on indices of `rows`: `query` equals the id, or each of its words occurs in the captions, as
  // typed or inflected.
  function createSearchFilter(rows, query) {
    if (!query.trim()) return () => true;
    rows.captionWords ??= rows.captions.values.map(([text]) => splitWords(text));
    rows.formsByLemma ??= new Map(rows.inflections);
    const formSets = splitWords(query).map((word) => new Set([word, ...(rows.formsByLemma.get(word) ?? [])]));
    const containsForm = (row, forms) => rows.captions.rows[row].some((code) => rows.captionWords[code].some((word) => forms.has(word)));
    return (row) => rows.ids[row] === query.trim() || formSets.every((forms) => containsForm(row, forms));
  }

  // Return whether index `row` of `rows` passes the filters in `state`, other than the search, for entries `a` and `b`.
  function matchesFilters(rows, row, a, b, state) {
    const { type, isClean } = getAttributes(rows, row);
    return (
      OUTCOME_FILTERS[state.show](getOutcome(a, row), b && getOutcome(b, row)) &&
      (!state.type || type === state.type) &&
      (!state.clean || String(isClean) === state.clean) &&
      rows.missCounts[row] >= Number(state.missed)
    );
  }

  // If the filters in `state` hide `hiddenCount` matches of its search, link to the same search without them.
  function updateHiddenMatchesLink(hiddenCount, { a, b, search, direction, order }) {
    const parameters = Object.entries({ a, b, search, direction, order, show: "all" }).filter(([, value]) => value);
    hiddenMatchesLink.hidden = !(search.trim() && hiddenCount);
    hiddenMatchesLink.href = `#${new URLSearchParams(parameters)}`;
    hiddenMatchesLink.textContent = `Show ${formatCount(hiddenCount)} more that the filters hide.`;
  }

  // Show a card of `entries` for the first `initialCount` of `rowIndices`, and another page on each click of the button.
  function showCards(rows, entries, rowIndices, initialCount) {
    const appendCards = (count) => {
      const start = cardList.childElementCount;
      const cards = rowIndices.slice(start, start + count).map((row) => createCard(rows, entries, row));
      for (const card of cards) cardList.append(card);
      moreButton.hidden = cardList.childElementCount === rowIndices.length;
      return cards;
    };
    moreButton.onclick = () => {
      const [firstCard] = appendCards(PAGE_SIZE);
      Object.assign(firstCard, { tabIndex: -1 }).focus();
      storeField("count", cardList.childElementCount);
    };
    cardList.replaceChildren();
    appendCards(initialCount);
  }

  // Any input starts at the first page again. This listener must run before that of `bindForm`.
  form.addEventListener("input", () => (form.elements.count.value = ""));

  const { storeField } = ConceptBench.bindForm(form, async (state, isCurrent) => {
    hiddenMatchesLink.hidden = true;
    for (const option of form.querySelectorAll("[data-paired]")) option.disabled = !state.b;
    if (form.elements.show.selectedOptions[0].disabled) form.elements.show.value = state.show = "wrong";
    const sides = ["a", "b"].filter((side) => state[side]);
    const names = sides.map((side) => form.elements[side].selectedOptions[0].dataset.name);
    const [rows, a, b] = await Promise.all(["rows", ...sides.map((side) => `scores/${state[side]}`)].map((name) => loadPayload(`${name}.js`, version)));
    if (!isCurrent()) return;

    const candidateRows = [...rows.ids.keys()].filter((row) => getAttributes(rows, row).direction === (state.direction ?? ""));
    const searchedRows = candidateRows.filter(createSearchFilter(rows, state.search));
    const matchingRows = searchedRows.filter((row) => matchesFilters(rows, row, a, b, state));
    const keyedRows = matchingRows.map((row) => [SORT_KEYS[state.order](row, rows, state.show === "only-a" ? b : a), row]);
    const sortedRows = keyedRows.sort(([left], [right]) => left - right).map(([, row]) => row);
    const entries = names.map((name, index) => [name, [a, b][index]]);
    showCards(rows, entries, sortedRows, Math.max(PAGE_SIZE, Number(state.count) || 0));
    updateHiddenMatchesLink(searchedRows.length - matchingRows.length, state);
    const unit = state.direction === "image_to_text" ? "images" : state.direction || taskType === "match" ? "captions" : "rows";
    return { text: `${formatCount(sortedRows.length)} of ${formatCount(candidateRows.length)} ${unit}.`, visible: true };
  });
}
