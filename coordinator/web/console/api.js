// The API client. The token is in localStorage, which, unlike a cookie, is scoped to this origin.

const TOKEN_STORAGE_KEY = "myrmex-token";
const RETRY_MILLISECONDS = 2000;

/** Emits `ended` when the session ends, `lost` when the server is unreachable, then `back`. */
export const connectionEvents = new EventTarget();

export class ApiError extends Error {
  /**
   * @param {number} status Zero if there was no response.
   * @param {string} message
   * @param {string} [option] The name of the invalid option.
   */
  constructor(status, message, option) {
    super(message);
    this.status = status;
    this.option = option;
  }
}

export function hasToken() {
  return localStorage.getItem(TOKEN_STORAGE_KEY) !== null;
}

/**
 * @template Answer
 * @param {string} path Below /api/.
 * @param {{ method?: string, body?: object, signal?: AbortSignal }} request
 * @returns {Promise<Answer>}
 */
export async function callApi(path, { method, body, signal } = {}) {
  const token = localStorage.getItem(TOKEN_STORAGE_KEY);
  const headers = { "Content-Type": "application/json", ...(token && { Authorization: `Bearer ${token}` }) };
  const request = { method: method ?? (body ? "POST" : "GET"), headers, body: JSON.stringify(body), signal };
  let response;
  let payload;
  try {
    response = await fetch(`/api/${path}`, request);
    payload = response.status === 204 ? null : await response.json();
  } catch {
    signal?.throwIfAborted();
    throw new ApiError(0, "the console does not answer: it may have been stopped");
  }
  connectionEvents.dispatchEvent(new Event("back"));
  if (response.ok) return payload;
  // Another tab may have logged in meanwhile.
  if (response.status === 401 && path !== "login" && token === localStorage.getItem(TOKEN_STORAGE_KEY)) {
    localStorage.removeItem(TOKEN_STORAGE_KEY);
    connectionEvents.dispatchEvent(new Event("ended"));
  }
  throw new ApiError(response.status, payload.error, payload.option);
}

/** @param {number} milliseconds */
export function sleep(milliseconds) {
  return new Promise((resolve) => setTimeout(resolve, milliseconds));
}

/**
 * Fetches `path`, and retries while the server is unreachable. For views that are already displayed.
 * @template Answer
 * @param {string} path
 * @param {AbortSignal} signal
 * @returns {Promise<Answer>}
 */
export async function fetchWithRetry(path, signal) {
  for (;;) {
    try {
      return await callApi(path, { signal });
    } catch (error) {
      if (!(error instanceof ApiError && error.status === 0)) throw error;
      connectionEvents.dispatchEvent(new Event("lost"));
      await sleep(RETRY_MILLISECONDS);
    }
  }
}

/**
 * Polls `path`, and calls `onChange` with each response that differs from the previous one.
 * @template Answer
 * @param {() => string} path
 * @param {AbortSignal} signal
 * @param {Answer} initial
 * @param {(answer: Answer) => void} onChange
 */
export async function pollForChanges(path, signal, initial, onChange) {
  for (let previous = initial; ; ) {
    await sleep(RETRY_MILLISECONDS);
    if (document.hidden && !signal.aborted) continue;
    /** @type {Answer} */
    const payload = await fetchWithRetry(path(), signal);
    if (JSON.stringify(payload) !== JSON.stringify(previous)) onChange(payload);
    previous = payload;
  }
}

/** @param {string} code From a login link. */
export async function logIn(code) {
  /** @type {{ token: string }} */
  const { token } = await callApi("login", { body: { code } });
  localStorage.setItem(TOKEN_STORAGE_KEY, token);
}

export async function logOut() {
  try {
    await callApi("session", { method: "DELETE" });
  } finally {
    localStorage.removeItem(TOKEN_STORAGE_KEY);
  }
}
