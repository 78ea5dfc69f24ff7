// What each control does, and the polling that keeps the page in step with the server.

import { $, describeCorrection, digitButtons, showError, showPrediction, showStatus } from "./display.js";
import { REQUESTS, sendMixedRequests } from "./load.js";
import { Pad } from "./pad.js";
import { call, NoAnswer } from "./server.js";

const POLL_MS = 250;
const HUNG_MS = 2000; // a server that takes this long over its status counts as gone

const pad = new Pad($("pad"), action(readNewDrawing));
let sample = null; // the pixels of the sample on the pad, if there is one
let pixels = null; // those of the prediction that is showing
let asking = new AbortController(); // for the prediction and its explanation
let teaching = new AbortController();
let loading = new AbortController();

/** An event handler that shows its own errors. */
function action(handler) {
  return async () => {
    showError("");
    try {
      await handler();
    } catch (error) {
      if (error instanceof NoAnswer) goOffline();
      else if (error.name !== "AbortError") showError(error.message);
    }
  };
}

/** Ask about what is on the pad now, and drop any earlier question. */
async function refresh() {
  asking.abort();
  asking = new AbortController();
  const { signal } = asking;
  const { strokes } = pad;
  if (!strokes.length && !sample) return showPrediction();

  const image = strokes.length ? await call("rasterize", { body: { strokes }, signal }) : sample;
  const prediction = await call("predict", { body: image, signal });
  const explanation = await call("explain", { body: { ...image, label: prediction.label }, signal });
  pixels = image.pixels;
  showPrediction({ pixels, prediction, explanation });
}

function readNewDrawing() {
  $("lesson").textContent = "";
  showPrediction(); // or a correction made now would go to the previous drawing
  return refresh();
}

$("clear").onclick = action(() => {
  pad.clear();
  sample = null;
  return readNewDrawing();
});

$("sample").onclick = action(async () => {
  sample = { pixels: (await call("examples"))[0].pixels };
  pad.showImage(sample.pixels);
  await readNewDrawing();
});

digitButtons.forEach((button, label) => {
  button.onclick = action(async () => {
    teaching.abort(); // the last press counts
    const { signal } = (teaching = new AbortController());
    $("lesson").textContent = `Learning that this is ${label}…`;
    try {
      const outcome = await call("correct", { body: { pixels, label }, signal });
      $("lesson").textContent = describeCorrection(label, outcome);
    } catch (error) {
      if (!signal.aborted) $("lesson").textContent = "The correction did not finish.";
      throw error;
    }
    await refresh();
  });
});

$("load").onclick = action(async () => {
  loading = new AbortController();
  const start = performance.now();
  const showProgress = ({ answered, failed }) => {
    const seconds = ((performance.now() - start) / 1000).toFixed(1);
    $("sent").value = answered / REQUESTS;
    $("outcome").textContent = `${answered} of ${REQUESTS} in ${seconds} s, ${failed} failed.`;
  };
  showProgress({ answered: 0, failed: 0 });
  [$("load").disabled, $("stop").disabled] = [true, false];
  try {
    await sendMixedRequests(loading.signal, showProgress);
  } catch (error) {
    loading.abort();
    $("outcome").textContent += " Stopped.";
    throw error;
  } finally {
    [$("load").disabled, $("stop").disabled] = [false, true];
  }
  await refresh();
});

$("stop").onclick = action(() => {
  loading.abort();
  return refresh();
});

$("reset").onclick = action(async () => {
  loading.abort();
  teaching.abort();
  showStatus(await call("reset", { body: {} }));
  $("lesson").textContent = "The model is back to how it started.";
  await refresh();
});

function goOffline() {
  $("offline").hidden = false;
  $("lesson").textContent = "";
  for (const requests of [asking, teaching, loading]) requests.abort();
  showPrediction();
  showStatus();
}

async function poll() {
  try {
    showStatus(await call("status", { deadlineMs: HUNG_MS }));
    if (!$("offline").hidden) {
      $("offline").hidden = true;
      action(refresh)();
    }
  } catch {
    goOffline();
  }
  setTimeout(poll, POLL_MS);
}

showPrediction();
poll();
