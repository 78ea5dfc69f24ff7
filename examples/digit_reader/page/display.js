// Putting the server's answers on the page.

export const $ = (id) => document.getElementById(id);

const percent = (share, decimals = 0) => `${(100 * share).toFixed(decimals)}%`;
const LAGS_SHOWN = 120;
const lags = [];

export const digitButtons = Array.from({ length: 10 }, (_, digit) => {
  const button = $("digit").content.firstChild.cloneNode(true);
  button.querySelector("b").textContent = digit;
  return $("digits").appendChild(button);
});

/** With no argument, it shows that there is no prediction. */
export function showPrediction({ pixels, prediction, explanation } = {}) {
  $("verdict").textContent = prediction ? `Prediction: ${prediction.label}` : "Prediction";
  $("why").textContent = explanation ? `Why ${explanation.label}` : "Why";
  $("explained").textContent = explanation ? `the digit ${explanation.label}` : "the prediction";
  digitButtons.forEach((button, digit) => {
    const share = prediction?.probabilities[digit] ?? 0;
    button.disabled = !prediction;
    button.classList.toggle("predicted", digit === prediction?.label);
    button.querySelector("progress").value = share;
    button.querySelector("small").textContent = prediction ? percent(share) : "";
  });
  paint($("seen"), pixels ?? [], () => "31 41 51");
  const shares = explanation?.attribution ?? [];
  paint($("attribution"), shares, (share) => (share > 0 ? "31 111 184" : "230 126 20"));
}

function paint(canvas, values, colorOf) {
  const context = canvas.getContext("2d");
  const largest = Math.max(1e-9, ...values.map(Math.abs));
  context.clearRect(0, 0, 8, 8);
  values.forEach((value, i) => {
    context.fillStyle = `rgb(${colorOf(value)} / ${Math.abs(value) / largest})`;
    context.fillRect(i % 8, Math.floor(i / 8), 1, 1);
  });
}

export function describeCorrection(label, { before, steps, after }) {
  if (!steps) return `It reads this as ${label} already, and will remember that.`;
  const taken = `${steps} ${steps === 1 ? "step" : "steps"}`;
  const verdict = after.probability > 0.5 ? `Learned in ${taken}.` : `Not learned in ${taken}.`;
  return `${verdict} The digit ${label} went from ${percent(before.probability)} to ` +
    `${percent(after.probability)}, and test accuracy from ${percent(before.accuracy, 1)} to ` +
    `${percent(after.accuracy, 1)}.`;
}

/** With no argument, it shows that the figures are unknown. */
export function showStatus(status) {
  $("updates").textContent = status?.updates ?? "–";
  $("corrections").textContent = status?.corrections ?? "–";
  $("accuracy").textContent = status ? percent(status.accuracy, 1) : "–";
  $("in-flight").textContent = status?.in_flight ?? "–";
  $("worst").textContent = status ? `${status.loop_lag_ms.toFixed(1)} ms` : "–";
  if (status) chartLag(status.loop_lag_ms);
}

function chartLag(latest) {
  lags.push(latest);
  if (lags.length > LAGS_SHOWN) lags.shift();
  const top = 10 * Math.ceil(Math.max(1, ...lags) / 10);
  $("scale").textContent = `How late the server's event loop woke a timer, from 0 to ${top} ms.`;
  const { width, height } = $("lag");
  const [chart, step] = [$("lag").getContext("2d"), width / LAGS_SHOWN];
  chart.clearRect(0, 0, width, height);
  chart.fillStyle = "#5b9bd5";
  lags.forEach((lag, i) => chart.fillRect(step * i, height, step - 2, -2 - (height - 2) * lag / top));
}

export function showError(message) {
  $("error").textContent = message;
  $("error").hidden = !message;
}
