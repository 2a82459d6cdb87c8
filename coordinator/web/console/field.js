// One option of a stage, as a control with its help.

import { createElement, setChildren } from "../dom.js";

const DISJUNCTION_FORMAT = new Intl.ListFormat("en-GB", { type: "disjunction" });

const SEPARATOR_HINTS = {
  " ": " (with spaces between)",
  ",": " (with commas between)",
  "\n": " (one on each line)",
};

/** @param {OptionValue | undefined} value */
function formatOptionValue(value, separator = " ") {
  return [value ?? ""].flat().join(separator);
}

export class OptionField {
  /**
   * @param {StageOption} option
   * @param {OptionValue | undefined} previousValue Its value in the job that is run again.
   */
  constructor(option, previousValue) {
    const { name, flag, choices, separator } = option;
    const id = `option-${name}`;
    const attributes = { id, name, "aria-describedby": `${id}-help ${id}-fault` };
    this.option = option;
    this.previousValue = previousValue;
    this.unsetOption = createElement("option", { value: "" });
    const text = { ...attributes, autocomplete: "off", autocapitalize: "off", spellcheck: "false" };
    this.control =
      choices.length > 0 && !option.list
        ? createElement(
            "select",
            attributes,
            this.unsetOption,
            choices.map((choice) => createElement("option", {}, choice)),
          )
        : createElement(
            separator === "\n" ? "textarea" : "input",
            flag ? { ...attributes, type: "checkbox", checked: previousValue === true } : text,
          );
    if (!flag) this.control.value = formatOptionValue(previousValue, separator);
    this.errorElement = createElement("p", { id: `${id}-fault`, class: "complaint small" });
    this.previousLabel = createElement("span", { class: "was small" });
    this.element = createElement(
      "div",
      { class: flag ? "field flag" : "field" },
      createElement("label", { for: id }, name, this.previousLabel),
      createElement(
        "div",
        { class: "control" },
        this.control,
        createElement("span", { class: "quiet small" }, this.describeFormat()),
      ),
      createElement(
        "p",
        { id: `${id}-help`, class: "quiet small" },
        option.help,
        option.list && SEPARATOR_HINTS[separator],
      ),
      this.errorElement,
    );
    this.showDefault(option.default ?? undefined);
  }

  /** Returns the accepted units or format, which the help text omits. */
  describeFormat() {
    const { units, value_name } = this.option;
    if (units.length > 0) return DISJUNCTION_FORMAT.format(units);
    return value_name?.includes("/") ? value_name.toLowerCase() : "";
  }

  /** @returns {OptionValue | undefined} Undefined if it is left at its default. */
  getValue() {
    if (this.option.flag) return ("checked" in this.control && this.control.checked) || undefined;
    const text = this.control.value.trim();
    if (text === "") return undefined;
    if (!this.option.list) return text;
    return text.split(this.option.separator).flatMap((value) => value.trim() || []);
  }

  /** @param {OptionValue | undefined} value */
  showDefault(value) {
    if (this.option.flag) return;
    this.default = value === undefined ? (this.option.when_unset ?? "") : formatOptionValue(value);
    this.control.setAttribute("placeholder", this.default);
    this.unsetOption.textContent = this.default ? `${this.default} (default)` : "not set";
  }

  /** @param {boolean} isRerun Whether there is an earlier job to compare the value with. */
  showChange(isRerun) {
    const isChanged = formatOptionValue(this.getValue()) !== formatOptionValue(this.previousValue);
    const previousText = this.option.flag
      ? this.previousValue
        ? "on"
        : "off"
      : formatOptionValue(this.previousValue) || this.default || "not set";
    this.element.classList.toggle("changed", isChanged);
    setChildren(this.previousLabel, isRerun && isChanged && `was ${previousText}`);
  }

  /** @param {string} text The error message, or empty to clear it. */
  showError(text) {
    setChildren(this.errorElement, text !== "" && text);
    this.control.ariaInvalid = text === "" ? null : "true";
  }
}
