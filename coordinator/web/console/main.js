// Starts the console, and shows the view for the URL fragment.

import { createElement, setChildren } from "../dom.js";
import { ApiError, callApi, connectionEvents, hasToken, logIn, logOut } from "./api.js";
import { renderCompareView } from "./compare.js";
import { renderFormView, renderRerunView, renderStagesView } from "./form.js";
import { renderHistoryView } from "./history.js";
import { renderJobView } from "./job.js";
import { renderLoggedOutView } from "./login.js";
import { formatSentence, renderNotice } from "./parts.js";
import { renderSitesView } from "./sites.js";

/**
 * Each entry is a URL fragment pattern, its navigation section, and its view.
 * @type {[RegExp, string, (visit: ViewContext, ...parts: string[]) => Promise<HTMLElement>][]}
 */
const ROUTES = [
  [/^(?:#\/?|#\/jobs)?$/, "jobs", renderHistoryView],
  [/^#\/jobs\/(\d+)$/, "jobs", renderJobView],
  [/^#\/compare\/(\d+)\/(\d+)$/, "jobs", renderCompareView],
  [/^#\/new$/, "new", renderStagesView],
  [/^#\/new\/([\w-]+)$/, "new", renderFormView],
  [/^#\/again\/(\d+)$/, "new", renderRerunView],
  [/^#\/sites$/, "sites", renderSitesView],
];
const SECTIONS = { jobs: "Jobs", new: "New job", sites: "Sites" };

const [navigationBar, offlineBanner, main] = [".bar", ".offline", "main"].map(
  (selector) => /** @type {HTMLElement} */ (document.querySelector(selector)),
);
let viewController = new AbortController();

/**
 * @param {Session | null} session
 * @param {string} [section]
 */
function showNavigationBar(session, section) {
  const links = Object.entries(SECTIONS).map(([name, label]) =>
    createElement("a", { href: `#/${name}`, "aria-current": name === section && "page" }, label),
  );
  // The token is removed from this browser even if the server is unreachable.
  const onLoggedOut = () => showLoggedOut("You have logged out.");
  setChildren(
    navigationBar,
    createElement("b", { class: "brand" }, "Myrmex"),
    session && [
      createElement("nav", { "aria-label": "Sections" }, links),
      createElement(
        "span",
        { class: "quiet operator" },
        session.local ? "Local files" : `Operator ${session.operator}`,
      ),
      createElement(
        "button",
        { type: "button", onclick: () => logOut().then(onLoggedOut, onLoggedOut) },
        "Log out",
      ),
    ],
  );
}

function leaveView() {
  viewController.abort();
  viewController = new AbortController();
  offlineBanner.hidden = true;
  return viewController.signal;
}

/** @param {HTMLElement} view */
function showView(view) {
  setChildren(main, view);
  main.ariaBusy = null;
  document.title = `${view.querySelector("h1")?.textContent} · Myrmex`;
  scrollTo(0, 0);
  main.focus({ preventScroll: true });
}

/** @param {string} reason */
function showLoggedOut(reason) {
  leaveView();
  showNavigationBar(null);
  showView(renderLoggedOutView(reason));
}

/** Redeems the login code in the URL, if there is one. Returns the error message, or "". */
async function redeemLoginLink() {
  const code = /^#login=(.*)$/.exec(location.hash)?.[1];
  if (code === undefined) return "";
  history.replaceState(null, "", "#/jobs");
  return logIn(code).then(() => "", formatSentence);
}

/** @param {unknown} error */
function renderErrorView(error) {
  const isMissing = error instanceof ApiError && error.status === 404;
  const action = isMissing
    ? createElement("a", { class: "button", href: "#/jobs" }, "Go to the jobs")
    : createElement("button", { type: "button", onclick: handleRoute }, "Try again");
  return renderNotice(
    "h1",
    isMissing ? "Not found" : "That did not work",
    createElement("p", {}, formatSentence(error)),
    action,
  );
}

async function handleRoute() {
  const signal = leaveView();
  main.ariaBusy = "true";
  const loginError = await redeemLoginLink();
  if (!hasToken()) return showLoggedOut(loginError);
  try {
    /** @type {Session} */
    const session = await callApi("session", { signal });
    const [pattern, section, view] = ROUTES.find(([pattern]) => pattern.test(location.hash)) ?? [];
    showNavigationBar(session, section);
    if (!view) throw new ApiError(404, "the console has no such page");
    const element = await view({ session, signal }, ...(pattern?.exec(location.hash)?.slice(1) ?? []));
    if (!signal.aborted) showView(element);
  } catch (error) {
    if (!signal.aborted) showView(renderErrorView(error));
  }
}

connectionEvents.addEventListener("ended", () => showLoggedOut("Your session has ended."));
connectionEvents.addEventListener("lost", () => Object.assign(offlineBanner, { hidden: false }));
connectionEvents.addEventListener("back", () => Object.assign(offlineBanner, { hidden: true }));
addEventListener("hashchange", handleRoute);
showNavigationBar(null);
handleRoute();
