// The view for a user who is not logged in.

import { createElement, setChildren } from "../dom.js";
import { callApi } from "./api.js";
import { renderActionButton, renderErrorElement, renderNotice } from "./parts.js";

function renderLocalInstructions() {
  const statusElement = createElement("p", { role: "status" });
  const errorElement = renderErrorElement();
  const button = renderActionButton("Print a new link", errorElement, async () => {
    await callApi("link", { method: "POST" });
    setChildren(statusElement, "The last link in that terminal is good.");
  });
  const command = createElement("code", {}, "myrmex console");
  return [
    createElement("p", {}, "Open the link in the terminal where ", command, " runs. Each works once."),
    button,
    statusElement,
    errorElement,
  ];
}

function renderOperatorInstructions() {
  return [
    createElement("p", {}, "Get a link with this command, and open it here. Each works once."),
    createElement("pre", {}, "myrmex login --data DIR"),
    createElement(
      "p",
      { class: "quiet small" },
      "DIR is the coordinator's directory, or your own if you joined as an operator.",
    ),
  ];
}

/** @param {string} reason Empty for a first visit. */
export function renderLoggedOutView(reason) {
  const instructions =
    document.documentElement.dataset.fleet === "local"
      ? renderLocalInstructions()
      : renderOperatorInstructions();
  return renderNotice(
    "h1",
    "Log in",
    reason !== "" && createElement("p", { class: "advice", role: "alert" }, reason),
    ...instructions,
  );
}
