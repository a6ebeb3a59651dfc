// Renders one card of the failure browser. Its outcomes were computed in Python.
"use strict";

{
  const { createElement, decodeValues, getAttributes, getOutcome } = ConceptBench;
  const { taskType, thumbnails, entryCount, entryNoun } = document.getElementById("view-state").dataset;
  const dialog = document.getElementById("enlarged");

  // An enlarged image has its own history entry, so that Back closes it and changes nothing else.
  dialog.addEventListener("click", () => dialog.close());
  dialog.addEventListener("close", () => history.state?.isEnlarged && history.back());
  addEventListener("popstate", () => dialog.close());

  // Return the scores of `entry` at index `row`, true candidates first.
  // For retrieval, return how many candidates rank above the true match, and how many tie with it.
  function getRowValues(entry, row) {
    entry.decoded ??= new Float32Array(Uint8Array.fromBase64(entry.values).buffer);
    return [...entry.decoded.subarray(row * entry.width, (row + 1) * entry.width)].filter((value) => !Number.isNaN(value));
  }

  // Format `scores` with enough digits that unequal ones differ.
  function formatScores(scores) {
    for (let digits = 4; ; digits += 1) {
      const texts = scores.map((score) => score.toPrecision(digits));
      if (new Set(texts).size >= new Set(scores).size) return texts;
    }
  }

  // Create a cell for each score of `entry` at index `row`, whose first `trueCount` candidates are true.
  // A true candidate is highlighted if it beats every false one, and a false one if it reaches any true one.
  function createScoreCells(entry, row, trueCount) {
    const scores = getRowValues(entry, row);
    const minTrue = Math.min(...scores.slice(0, trueCount));
    const maxFalse = Math.max(...scores.slice(trueCount));
    return formatScores(scores).map((text, index) => {
      const score = scores[index];
      const classes = index < trueCount ? `${score > maxFalse ? "right" : ""} of-true` : `${score >= minTrue ? "wrong" : ""} of-false`;
      const isTied = minTrue === maxFalse && score === minTrue;
      return createElement("span", `value ${classes}`, isTied ? `tie ${text}` : text);
    });
  }

  // Create a cell with the rank that `entry` gives the true match of the query at index `row`.
  function createRankCell(entry, row) {
    const [above, tied] = getRowValues(entry, row);
    const isBelowDepth = entry.depth && above >= entry.depth;
    const rank = isBelowDepth ? `below ${entry.depth}` : tied ? `${above + 1} to ${above + tied + 1}, tied` : above + 1;
    return createElement("span", `value ${getOutcome(entry, row)}`, `rank ${rank}`);
  }

  // Create a button that shows the thumbnail `fileName`, and enlarges it on a click. Returns "" without a file.
  function createThumbnail(fileName, alt) {
    if (!fileName) return "";
    const createImage = () => Object.assign(createElement("img"), { loading: "lazy", alt, src: thumbnails + fileName });
    const button = createElement("button", "enlarge", createImage());
    button.addEventListener("click", () => {
      dialog.querySelector("figure").replaceChildren(createImage());
      history.pushState({ isEnlarged: true }, "");
      dialog.showModal();
    });
    return button;
  }

  // Create a paragraph with a caption's `text`, between its `label` and its formatted `graph`.
  const createCaption = ([text, graph] = ["", ""], label = "") =>
    createElement("p", "sentence", createElement("small", "", label), text, createElement("small", "", graph));

  // Create the caption and the `candidateCount` images at index `row`, each with its description and model labels.
  function createImageChoice(rows, row, candidateCount, trueCount) {
    const [fileNames, descriptions, labels] = [rows.images, rows.descriptions, rows.labels].map((column) => decodeValues(column, row));
    const figures = Array.from({ length: candidateCount }, (_, index) => {
      const title = index < trueCount ? "True image" : "False image";
      const description = descriptions[index - trueCount];
      const notes = [description && `Shows: ${description}`, labels[index] && `Model-labelled: ${labels[index]}`].filter(Boolean);
      const caption = createElement("figcaption", "", createElement("b", "", title), ...notes.map((note) => createElement("span", "", note)));
      return createElement("figure", "", createThumbnail(fileNames[index], title), caption);
    });
    return [createCaption(decodeValues(rows.captions, row)[0]), createElement("div", "across", ...figures)];
  }

  // Create the image and the captions at index `row`. In a choice task, the captions are labelled true or false.
  function createCaptionChoice(rows, row, candidateCount, trueCount) {
    const captions = decodeValues(rows.captions, row);
    const thumbnail = createThumbnail(decodeValues(rows.images, row)[0], "The image");
    if (taskType === "retrieve" || taskType === "classify") return [thumbnail, ...captions.map((caption) => createCaption(caption))];
    const formatLabel = (index) => `${index < trueCount ? "True" : "False"} caption${candidateCount > 2 ? ` ${index + 1}` : ""}`;
    return [thumbnail, ...Array.from({ length: candidateCount }, (_, index) => createCaption(captions[index], formatLabel(index)))];
  }

  // Create the header of the card at index `row`: its type, id, miss count and any reason why the clean set excludes it.
  function createHeader(rows, row) {
    const { type, exclusionReason } = getAttributes(rows, row);
    const header = createElement("header", "", createElement("span", "id", type ? `${type} · ${rows.ids[row]}` : rows.ids[row]));
    const missText = `missed by ${rows.missCounts[row]} of ${entryCount}`;
    if (Number(entryCount)) header.append(Object.assign(createElement("span", "mark", missText), { title: entryNoun }));
    if (exclusionReason) header.append(createElement("span", "mark warn", `not in the clean set: ${exclusionReason}`));
    return header;
  }

  // Create the card at index `row` of `rows`. `entries` are pairs of a name and its scores payload.
  function createCard(rows, entries, row) {
    const { trueCount } = getAttributes(rows, row);
    const createBody = taskType === "choose-image" || taskType === "match" ? createImageChoice : createCaptionChoice;
    const body = createBody(rows, row, getRowValues(entries[0][1], row).length, trueCount);
    const results = entries.map(([name, entry]) => {
      const outcome = getOutcome(entry, row);
      const title = createElement("p", "", createElement("span", "", name), createElement("b", outcome, outcome));
      const cells = taskType === "retrieve" ? [createRankCell(entry, row)] : createScoreCells(entry, row, trueCount);
      return createElement("div", "scores", title, createElement("div", "across", ...cells));
    });
    return createElement("article", "card", createHeader(rows, row), ...body, createElement("footer", "", ...results));
  }

  Object.assign(ConceptBench, { createCard, getRowValues });
}
