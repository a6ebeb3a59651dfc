// Code that all pages share: a data loader that also works on file:// URLs, scroll containers and the skip link.
"use strict";

const ConceptBench = (() => {
  const payloadByPath = new Map();

  // Row filters on the outcomes of entries A and B. A tie is never counted for the other entry.
  const OUTCOME_FILTERS = {
    wrong: (a) => a !== "right",
    "only-a": (a, b) => a === "right" && b === "wrong",
    "only-b": (a, b) => a === "wrong" && b === "right",
    neither: (a, b) => a === "wrong" && b === "wrong",
    both: (a, b) => a === "right" && b === "right",
    tied: (a, b) => a === "tied" || b === "tied",
    all: () => true,
  };

  // Store `payload` on the running data script's element, where `loadPayload` reads it.
  function receivePayload(payload) {
    document.currentScript.payload = payload;
  }

  // Return a promise of the payload of the data script at `path`. `version` busts the browser's cache.
  function loadPayload(path, version) {
    if (!payloadByPath.has(path)) {
      const { promise, resolve, reject } = Promise.withResolvers();
      const script = Object.assign(document.createElement("script"), { src: `${path}?v=${version}` });
      script.onload = script.onerror = () => {
        if (script.payload) return resolve(script.payload);
        payloadByPath.delete(path);
        reject(new Error(`${path} could not be loaded. Reload the page, or render the site again.`));
      };
      document.head.append(script);
      payloadByPath.set(path, promise);
    }
    return payloadByPath.get(path);
  }

  // Return the values at index `row` of a dictionary-encoded `column` of rows.js.
  const decodeValues = (column, row) => column.rows[row].map((code) => column.values[code]);

  // Return the type, retrieval direction, number of true candidates and clean-set status at index `row` of `rows`.
  function getAttributes(rows, row) {
    const [[type, direction, trueCount, isClean, exclusionReason]] = decodeValues(rows.attributes, row);
    return { type, direction, trueCount, isClean, exclusionReason };
  }

  // Return whether `entry` is "right", "tied" or "wrong" at index `row`.
  const getOutcome = (entry, row) => ({ r: "right", t: "tied", w: "wrong" })[entry.outcomes[row]];

  // Create a `tag` element with `className` and `children`. Strings become text nodes, never markup.
  function createElement(tag, className, ...children) {
    const element = document.createElement(tag);
    if (className) element.className = className;
    element.append(...children);
    return element;
  }

  // A table that fits scrolls with the page, and any other in its container, whose edges indicate hidden content.
  for (const container of document.querySelectorAll(".scroll, .pills")) {
    const updateOverflowClasses = () => {
      container.classList.toggle("fits", container.firstElementChild.offsetWidth <= container.offsetWidth + 1);
      container.classList.toggle("clipped", container.scrollLeft + container.clientWidth < container.scrollWidth - 2);
      container.classList.toggle("longer", container.scrollTop + container.clientHeight < container.scrollHeight - 2);
    };
    const observer = new ResizeObserver(() => requestAnimationFrame(updateOverflowClasses));
    observer.observe(container);
    observer.observe(container.firstElementChild);
    container.addEventListener("scroll", updateOverflowClasses);
  }

  // The sticky header and name column of a table can cover a focused link that the browser considers visible.
  document.addEventListener("focusin", ({ target }) => {
    if (target.matches(".scroll :is(tbody, tfoot) :focus-visible")) target.scrollIntoView({ block: "nearest", inline: "nearest" });
  });

  // Following the skip link would replace the view state in the URL fragment.
  document.querySelector(".skip").addEventListener("click", (event) => {
    event.preventDefault();
    document.getElementById("content").focus();
  });

  const currentLink = document.querySelector(".pills [aria-current]");
  if (currentLink) currentLink.parentElement.scrollLeft = currentLink.offsetLeft - 60;

  return { OUTCOME_FILTERS, receivePayload, loadPayload, decodeValues, getAttributes, getOutcome, createElement };
})();
