// DOM construction helpers, used by all views. A string always becomes text, never markup.

/** @typedef {Node | string | number | null | undefined | false} Child */

/**
 * Function attributes, such as `onclick`, become listeners. False and null attributes are omitted.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, string | number | boolean | null | undefined | ((event: never) => unknown)>} attributes
 * @param {(Child | Child[])[]} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function createElement(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") {
      element.addEventListener(name.slice(2), /** @type {EventListener} */ (value));
    } else if (value !== false && value != null) {
      element.setAttribute(name, value === true ? "" : String(value));
    }
  }
  setChildren(element, ...children);
  return element;
}

/**
 * Replaces an element's children.
 * @param {Element} element
 * @param {(Child | Child[])[]} children
 */
export function setChildren(element, ...children) {
  const present = children.flat().filter((child) => child !== false && child != null);
  element.replaceChildren(...present.map((child) => (child instanceof Node ? child : String(child))));
}

/**
 * Renders `pairs` of label and value.
 * @param {[string, Child][]} pairs
 */
export function renderDefinitionList(pairs) {
  return createElement(
    "dl",
    { class: "facts" },
    pairs.map(([label, value]) =>
      createElement("div", {}, createElement("dt", {}, label), createElement("dd", {}, value)),
    ),
  );
}
