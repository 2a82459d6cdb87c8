// The views for selecting a stage and entering its options.

import { createElement, setChildren } from "../dom.js";
import { ApiError, callApi } from "./api.js";
import { OptionField } from "./field.js";
import {
  formatCount,
  formatSentence,
  renderBadge,
  renderErrorElement,
  renderNotice,
  renderOptions,
  renderPageHeader,
} from "./parts.js";
import { formatRecordCount, hasJoined } from "./sites.js";

/** @param {Stage[]} stages */
export function renderStageCards(stages) {
  const renderCard = (/** @type {Stage} */ { name, about }) =>
    createElement(
      "li",
      {},
      createElement(
        "a",
        { class: "card choice", href: `#/new/${name}` },
        createElement("h2", {}, name),
        createElement("p", {}, about),
      ),
    );
  return createElement("ul", { class: "cards choices" }, stages.map(renderCard));
}

/** @param {ViewContext} visit */
export async function renderStagesView({ signal }) {
  return createElement(
    "div",
    {},
    renderPageHeader("New job", "Choose what to look for."),
    renderStageCards(await callApi("stages", { signal })),
  );
}

class JobForm {
  /**
   * @param {Stage} stage
   * @param {Site[]} sites Those that have joined.
   * @param {Job | null} previousJob The job that is run again.
   */
  constructor(stage, sites, previousJob) {
    this.stage = stage;
    this.previousJob = previousJob;
    this.fields = stage.options.map((option) => new OptionField(option, previousJob?.options?.[option.name]));
    this.siteCheckboxes = sites.map(({ name }) =>
      createElement("input", {
        type: "checkbox",
        value: name,
        checked: previousJob?.sites.includes(name) ?? true,
      }),
    );
    this.errorElement = renderErrorElement();
    this.optionSummary = createElement("div", { class: "words" });
    this.validationSequence = 0;
    this.isSending = false;
    const buttons = [
      previousJob && createElement("button", { class: "primary", value: "compare" }, "Run and compare"),
      createElement(
        "button",
        { class: !previousJob && "primary" },
        previousJob ? "Run" : `Run ${stage.name}`,
      ),
    ];
    const onsubmit = (/** @type {SubmitEvent} */ event) => {
      event.preventDefault();
      this.submitJob(event.submitter === buttons[0]);
    };
    this.element = createElement(
      "form",
      { class: "stack", onsubmit, oninput: () => this.showChoices(), onchange: () => this.validateOptions() },
      this.renderSiteSection(sites),
      this.renderOptionSections(),
      createElement(
        "footer",
        { class: "card launch" },
        createElement("div", {}, this.optionSummary, this.errorElement),
        createElement("div", { class: "actions" }, buttons),
      ),
    );
    this.showChoices();
    if (previousJob) this.validateOptions();
  }

  /** @param {Site[]} sites */
  renderSiteSection(sites) {
    const labels = sites.map((site, index) =>
      createElement(
        "label",
        {},
        this.siteCheckboxes[index],
        createElement(
          "span",
          {},
          site.name,
          " ",
          createElement("span", { class: "quiet small" }, formatRecordCount(site)),
        ),
        site.state !== "online" && renderBadge(site.state),
      ),
    );
    const onclick = () => {
      const checked = !this.siteCheckboxes.every((checkbox) => checkbox.checked);
      for (const checkbox of this.siteCheckboxes) checkbox.checked = checked;
      this.showChoices();
    };
    const toggleAllButton =
      sites.length > 3 && createElement("button", { type: "button", class: "small", onclick }, "All or none");
    const head = createElement(
      "div",
      { class: "card-head" },
      createElement("h2", {}, "Sites"),
      toggleAllButton,
    );
    return createElement(
      "section",
      { class: "card" },
      head,
      createElement("div", { class: "site-ticks" }, labels),
    );
  }

  /** Renders one section per help heading. The first section and those with a value are expanded. */
  renderOptionSections() {
    const headings = [...new Set(this.stage.options.map(({ heading }) => heading))];
    return headings.map((heading, index) => {
      const fields = this.fields.filter(({ option }) => option.heading === heading);
      const open = index === 0 || fields.some((field) => field.getValue() !== undefined);
      const names = createElement(
        "span",
        { class: "quiet small" },
        fields.map(({ option }) => option.name).join(", "),
      );
      return createElement(
        "details",
        { class: "card", open },
        createElement("summary", {}, createElement("h2", {}, heading ?? "Options"), names),
        createElement(
          "div",
          { class: "fields" },
          fields.map((field) => field.element),
        ),
      );
    });
  }

  buildRequest() {
    /** @type {Record<string, OptionValue>} */
    const options = {};
    for (const field of this.fields) {
      const value = field.getValue();
      if (value !== undefined) options[field.option.name] = value;
    }
    const sites = this.siteCheckboxes
      .filter((checkbox) => checkbox.checked)
      .map((checkbox) => checkbox.value);
    return { stage: this.stage.name, options, sites };
  }

  showChoices() {
    const { options, sites } = this.buildRequest();
    const optionElements = renderOptions(options);
    const summaryPrefix = `On ${formatCount(sites.length, "site")}, with ${optionElements.length > 0 ? "" : "the defaults"}`;
    setChildren(this.optionSummary, createElement("span", { class: "quiet" }, summaryPrefix), optionElements);
    for (const field of this.fields) field.showChange(this.previousJob !== null);
  }

  /**
   * Shows an error, and returns the field of the option `name`, if there is one.
   * @param {string} text The error message, or empty to clear it.
   * @param {string} [name]
   */
  showError(text, name) {
    const invalidField = this.fields.find(({ option }) => option.name === name);
    // Beside its field, an error need not name the option and the value again.
    const shortMessage = formatSentence(text.replace(/^invalid value '.*' for '--[^']*': /s, ""));
    for (const field of this.fields) field.showError(field === invalidField ? shortMessage : "");
    setChildren(
      this.errorElement,
      text !== "" && (invalidField ? `Look at ${name} again.` : formatSentence(text)),
    );
    return invalidField;
  }

  async validateOptions() {
    const sequence = ++this.validationSequence;
    /** @type {ValidationResult} */
    const { defaults, error, option } = await callApi("check", { body: this.buildRequest() }).catch(
      (failure) => ({
        error: failure.message,
      }),
    );
    if (sequence !== this.validationSequence) return;
    this.showError(error ?? "", option);
    for (const field of this.fields) {
      if (defaults && field.getValue() === undefined) field.showDefault(defaults[field.option.name]);
    }
  }

  /** @param {boolean} thenCompare */
  async submitJob(thenCompare) {
    const body = this.buildRequest();
    if (this.isSending) return;
    // Invalidates pending validations, so that they do not clear the error shown here.
    this.validationSequence++;
    if (body.sites.length === 0) return void this.showError("choose at least one site");
    this.isSending = true;
    try {
      /** @type {Job} */
      const { job } = await callApi("jobs", { body });
      location.assign(thenCompare ? `#/compare/${this.previousJob?.job}/${job}` : `#/jobs/${job}`);
    } catch (error) {
      const { message, option } = /** @type {ApiError} */ (error);
      const invalidField = this.showError(message, option);
      invalidField?.element.closest("details")?.setAttribute("open", "");
      invalidField?.control.focus();
      this.isSending = false;
    }
  }
}

/**
 * @param {AbortSignal} signal
 * @param {string} name Of the stage.
 * @param {Job | null} previousJob
 */
async function renderFormPage(signal, name, previousJob) {
  /** @type {[Stage[], Site[]]} */
  const [stages, members] = await Promise.all([callApi("stages", { signal }), callApi("sites", { signal })]);
  const stage = stages.find((stage) => stage.name === name);
  if (!stage) throw new ApiError(404, `there is no stage named ${name}`);
  const sites = members.filter(hasJoined);
  const head = previousJob
    ? renderPageHeader(
        `Run job ${previousJob.job} again · ${name}`,
        "Change an option, and see both results side by side.",
      )
    : renderPageHeader(
        `New job · ${name}`,
        `${stage.about}. An empty field keeps the default that it shows.`,
      );
  const form =
    sites.length > 0
      ? new JobForm(stage, sites, previousJob).element
      : renderNotice(
          "h2",
          "No site has joined yet",
          createElement("a", { class: "button", href: "#/sites" }, "See the sites"),
        );
  return createElement("div", { class: "narrow" }, head, form);
}

/**
 * @param {ViewContext} visit
 * @param {string} stage
 */
export function renderFormView({ signal }, stage) {
  return renderFormPage(signal, stage, null);
}

/**
 * @param {ViewContext} visit
 * @param {string} jobId
 */
export async function renderRerunView({ signal }, jobId) {
  /** @type {Job} */
  const job = await callApi(`jobs/${jobId}`, { signal });
  if (!job.options) throw new ApiError(404, `job ${jobId} was stored without the options that it was given`);
  return renderFormPage(signal, job.stage, job);
}
