// Keeps a page's view state in the URL fragment, so that it survives sharing, reloading and history navigation.
"use strict";

{
  const ENTRY_PARAMETERS = ["a", "b"]; // these persist across tabs and boards
  const readParameters = () => new URLSearchParams(location.hash.slice(1));
  const [notice, message, view] = ["notice", "message", "view"].map((id) => document.getElementById(id));

  // Add the entries that `state` or else the URL selects to the links that match `selector`.
  function addEntriesToLinks(selector, state = {}) {
    const parameters = ENTRY_PARAMETERS.map((name) => [name, state[name] ?? readParameters().get(name)]).filter(([, value]) => value);
    for (const link of document.querySelectorAll(selector)) link.hash = new URLSearchParams(parameters);
  }

  // Update the links to other tabs and boards. A default in `state` is not carried to a board, which has its own.
  function updateNavigationLinks(state) {
    addEntriesToLinks(".tabs a", state);
    addEntriesToLinks(".pills a");
  }
  updateNavigationLinks();

  // Bind the fields of `form` to the URL fragment, and call `update(state, isCurrent)` now and on each change.
  // `update` may return `{text, visible}`: a status message, and whether to show the view.
  // Returns two functions `(name, value)`: `setField` sets a field as user input does, and `storeField` only
  // records the value in the current history entry.
  ConceptBench.bindForm = (form, update) => {
    const fields = [...form.querySelectorAll("input, select")];
    const getValue = (field) => (field.type === "checkbox" ? (field.checked ? "1" : "") : field.value);
    const defaults = new Map(fields.map((field) => [field, getValue(field)]));
    const hasNoSelection = (field) => field.selectedIndex === -1;
    let latestRequestId = 0;
    let isTyping = false;

    // Show the message `text`, and show the view only if `visible` is true.
    function showStatus(text, visible) {
      if (message) message.textContent = text;
      if (view) view.hidden = !visible;
    }

    // Call `update` with the fields' values. Its result is ignored if a newer call has started.
    async function refreshView() {
      const requestId = ++latestRequestId;
      const isCurrent = () => requestId === latestRequestId;
      if (fields.some(hasNoSelection)) return showStatus("Choose an entry.", false);
      const state = Object.fromEntries(fields.map((field) => [field.name, getValue(field)]));
      updateNavigationLinks(state);
      showStatus("Loading…", false);
      try {
        const status = await update(state, isCurrent);
        if (isCurrent() && status) showStatus(status.text, status.visible);
      } catch (error) {
        if (isCurrent()) showStatus(error.message, false);
        if (!message) throw error;
      }
    }

    // Set the fields from the URL. An unknown entry is not replaced by a default, which would show another comparison.
    function restoreFromUrl() {
      isTyping = false; // or the next keystroke would overwrite the history entry that was just restored
      const warnings = [];
      for (const field of fields) {
        const value = readParameters().get(field.name) ?? defaults.get(field);
        field[field.type === "checkbox" ? "checked" : "value"] = value;
        if (!hasNoSelection(field)) continue;
        const isEntry = "entry" in field.dataset;
        warnings.push(`This table has no ${isEntry ? "entry" : field.name} “${value}”, which the URL names.`);
        if (!isEntry) field.value = defaults.get(field);
      }
      notice.textContent = warnings.join(" ");
      notice.hidden = !warnings.length;
      refreshView();
    }

    // Write the fields to the URL, in a new history entry unless `replace` is true.
    function saveToUrl({ replace }) {
      const parameters = new URLSearchParams([...readParameters()].filter(([name]) => ENTRY_PARAMETERS.includes(name)));
      for (const field of fields.filter((field) => !hasNoSelection(field))) {
        if (getValue(field)) parameters.set(field.name, getValue(field));
        else parameters.delete(field.name);
      }
      history[replace ? "replaceState" : "pushState"](null, "", `#${parameters}`);
    }

    // Update the URL and the view after `field` changed. Consecutive keystrokes share one history entry.
    function handleInput(field) {
      saveToUrl({ replace: isTyping && field.type === "search" });
      isTyping = field.type === "search";
      notice.hidden ||= !fields.some(hasNoSelection);
      refreshView();
    }

    form.addEventListener("input", (event) => handleInput(event.target));
    form.addEventListener("submit", (event) => event.preventDefault());
    addEventListener("hashchange", restoreFromUrl);
    form.autocomplete = "off"; // otherwise the browser restores the fields' previous values
    form.hidden = false;
    restoreFromUrl();
    return {
      setField: (name, value) => handleInput(Object.assign(form.elements[name], { value })),
      storeField(name, value) {
        form.elements[name].value = value;
        saveToUrl({ replace: true });
      },
    };
  };
}
