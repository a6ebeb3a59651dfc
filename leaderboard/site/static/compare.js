// The head-to-head view. Every difference, interval and p-value was computed in Python.
// A difference is an array [value, low, high, p].
"use strict";

{
  const { loadPayload, getAttributes, getOutcome, OUTCOME_FILTERS } = ConceptBench;
  const form = document.getElementById("view-state");
  const { version, leader, comparisonCount } = form.dataset;
  const metricRows = [...document.querySelector("#metrics tbody").rows];
  const formatPoints = (fraction) => `${fraction < 0 ? "−" : "+"}${Math.abs(100 * fraction).toFixed(2)}`;
  const formatPercent = (fraction) => (100 * fraction).toFixed(2);
  const formatInterval = ([, low, high]) => `${formatPoints(low)} to ${formatPoints(high)}`;
  const formatPValue = (p) => (p < 0.001 ? "p < 0.001" : `p = ${p.toFixed(3)}`);

  // Return the difference `a` − `b` on each metric. Only one of the two payloads stores it, by the key in `state`.
  function getDifferences(a, b, state) {
    if (Object.hasOwn(a.differences, state.b)) return a.differences[state.b];
    return b.differences[state.a].map(([value, low, high, p]) => [-value, -high, -low, p]);
  }

  // Return a sentence on `difference`. `pHolm` is the table's corrected p-value for this pair, if it has one.
  function describeDifference(difference, pHolm) {
    const [labelA, labelB] = [form.elements.a, form.elements.b].map((select) => select.selectedOptions[0].text);
    const [value, , , p] = difference;
    const size = `${formatPoints(value)} points, with a 95% interval of ${formatInterval(difference)}.`;
    if (p >= 0.05) return `A paired test cannot separate ${labelA} from ${labelB}: ${size}`;
    const finding = `${labelA} is ${value > 0 ? "ahead of" : "behind"} ${labelB}`;
    if (!(pHolm >= 0.05)) return `${finding}: ${size}`;
    return `The table calls these two level (${formatPValue(pHolm)}), since it corrects for testing ${comparisonCount} entries against the leader. Tested alone (${formatPValue(p)}), ${finding}: ${size}`;
  }

  // Show `difference` and the formatted `scores` in `tableRow`, on an axis from −`axisLimit` to `axisLimit`.
  function updateMetricRow(tableRow, difference, scores, axisLimit) {
    const [value, low, high, p] = difference;
    const conclusion = p >= 0.05 ? "no clear gap" : `${value > 0 ? "A" : "B"} ahead`;
    const textByClass = { difference: formatPoints(value), interval: formatInterval(difference), p: formatPValue(p), conclusion, ...scores };
    for (const [className, text] of Object.entries(textByClass)) tableRow.querySelector(`.${className}`).textContent = text;
    const toPosition = (fraction) => `${50 + (50 * fraction) / axisLimit}%`;
    tableRow.querySelector("svg").setAttribute("class", p < 0.05 ? "lead" : "rest");
    tableRow.querySelector(".range").setAttribute("x1", toPosition(low));
    tableRow.querySelector(".range").setAttribute("x2", toPosition(high));
    tableRow.querySelector("circle").setAttribute("cx", toPosition(value));
  }

  // For each link in `container`, count the `rows` of `type` and `direction` that pass its outcome filter on entries
  // `a` and `b`, and point it at those rows in the failure browser.
  function updateCountLinks(container, { type, direction }, rows, a, b, state) {
    const rowIndices = [...rows.ids.keys()].filter((row) => {
      const attributes = getAttributes(rows, row);
      return attributes.direction === direction && (!type || attributes.type === type);
    });
    for (const link of container.querySelectorAll("[data-show]")) {
      const { show } = link.dataset;
      const matches = rowIndices.filter((row) => OUTCOME_FILTERS[show](getOutcome(a, row), getOutcome(b, row)));
      link.querySelector("b").textContent = matches.length.toLocaleString("en");
      const parameters = Object.entries({ ...state, show, type, direction }).filter(([, value]) => value);
      link.href = `failures.html#${new URLSearchParams(parameters)}`;
    }
  }

  ConceptBench.bindForm(form, async (state, isCurrent) => {
    if (state.a === state.b) {
      return { text: form.elements.a.length > 1 ? "Choose two different entries." : "This table has only one entry." };
    }
    const [rows, a, b] = await Promise.all(["rows", `scores/${state.a}`, `scores/${state.b}`].map((name) => loadPayload(`${name}.js`, version)));
    if (!isCurrent()) return;
    const differences = getDifferences(a, b, state);
    const axisLimit = Math.max(0.01, ...differences.flatMap(([, low, high]) => [-low, high]));
    metricRows.forEach((tableRow, index) => {
      updateMetricRow(tableRow, differences[index], { a: formatPercent(a.means[index]), b: formatPercent(b.means[index]) }, axisLimit);
      updateCountLinks(tableRow, tableRow.dataset, rows, a, b, state);
    });
    updateCountLinks(document.querySelector(".counts"), metricRows[0].dataset, rows, a, b, state);
    const pHolm = state.a === leader ? b.pHolm : state.b === leader ? a.pHolm : null;
    return { text: describeDifference(differences[0], pHolm), visible: true };
  });
}
