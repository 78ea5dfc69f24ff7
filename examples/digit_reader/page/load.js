// A burst of mixed requests, to show that the service goes on answering meanwhile.

import { call, NoAnswer } from "./server.js";

export const REQUESTS = 200;
// A browser opens six connections to a server, and queues what does not fit. Three stay free for
// the drawing and the live figures.
const CONNECTIONS = 3;

/** Send them until all are answered or `signal` aborts. `onProgress` gets the counts so far. */
export async function sendMixedRequests(signal, onProgress) {
  const counts = { answered: 0, failed: 0 };
  let sent = 0;

  async function sendInTurn() {
    let examples;
    for (let turn = 0; sent < REQUESTS; turn++) {
      const number = sent++;
      if (turn % 8 === 0) examples = await call("examples", { signal }); // few would be overfitted
      const [path, body] = mixedRequest(number, examples);
      try {
        await call(path, { body, signal });
      } catch (error) {
        if (signal.aborted || error instanceof NoAnswer) throw error;
        counts.failed++;
      }
      counts.answered++;
      onProgress(counts);
    }
  }

  await Promise.all(Array.from({ length: CONNECTIONS }, sendInTurn));
}

/** Half of them learn, a quarter predict and a quarter explain. */
function mixedRequest(number, examples) {
  if (number % 2) return ["learn", { examples }];
  return [number % 4 ? "explain" : "predict", { pixels: examples[number % examples.length].pixels }];
}
