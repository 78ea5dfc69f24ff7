// Requests to the service.

const DEADLINE_MS = 12000; // the server gives up on a request after 10 s, and says so

/** The server is down, or hangs. */
export class NoAnswer extends Error {}

/** GET, or POST if there is a body. Aborting `signal` hangs up, which cancels the server's work. */
export async function call(path, { body, signal, deadlineMs = DEADLINE_MS } = {}) {
  const options = { signal: AbortSignal.any([AbortSignal.timeout(deadlineMs), signal ?? []].flat()) };
  if (body) {
    options.method = "POST";
    options.headers = { "Content-Type": "application/json" };
    options.body = JSON.stringify(body);
  }
  let response, text;
  try {
    response = await fetch(path, options);
    text = await response.text();
  } catch {
    signal?.throwIfAborted();
    throw new NoAnswer();
  }
  if (response.ok) return JSON.parse(text);
  const isJson = response.headers.get("Content-Type") === "application/json";
  throw new Error(`The server refused /${path}: ${isJson ? JSON.parse(text).detail : text}`);
}
