// The drawing pad. It keeps the strokes as points, and the server turns those into an image.

export class Pad {
  strokes = [];
  #pointer = null; // the one that is drawing; a second finger is ignored
  #canvas;
  #pen;

  /** `onStroke` is called at the end of each stroke. */
  constructor(canvas, onStroke) {
    this.#canvas = canvas;
    this.#pen = canvas.getContext("2d");
    Object.assign(this.#pen, { lineWidth: 14, lineCap: "round", strokeStyle: "#1f2933" });

    canvas.onpointerdown = (event) => {
      if (this.#pointer !== null || event.button !== 0) return;
      if (!this.strokes.length) this.clear(); // a sample may be showing
      this.#pointer = event.pointerId;
      canvas.setPointerCapture(event.pointerId);
      this.strokes.push([]);
      this.#extend(event);
    };
    canvas.onpointermove = (event) => {
      if (event.pointerId === this.#pointer) this.#extend(event);
    };
    canvas.onpointerup = canvas.onpointercancel = (event) => {
      if (event.pointerId !== this.#pointer) return;
      this.#pointer = null;
      onStroke();
    };
    // Otherwise the browser takes a quick stroke for a fling, and the next tap only stops that.
    canvas.addEventListener("touchstart", (event) => event.preventDefault(), { passive: false });
  }

  clear() {
    this.strokes = [];
    this.#pointer = null;
    this.#pen.clearRect(0, 0, this.#canvas.width, this.#canvas.height);
  }

  /** Show an 8 x 8 image, with values from 0 to 16, in place of the strokes. */
  showImage(pixels) {
    this.clear();
    const side = this.#canvas.width / 8;
    pixels.forEach((value, i) => {
      this.#pen.fillStyle = `rgb(31 41 51 / ${value / 16})`;
      this.#pen.fillRect(side * (i % 8), side * Math.floor(i / 8), side, side);
    });
  }

  #extend(event) {
    // A stroke that leaves the pad runs along its edge, so that the model gets what is shown.
    const { width, clientWidth } = this.#canvas;
    const onPad = (offset) => Math.round(width * Math.min(Math.max(offset / clientWidth, 0), 1));
    const point = [onPad(event.offsetX), onPad(event.offsetY)];
    const stroke = this.strokes.at(-1);
    this.#pen.beginPath();
    this.#pen.moveTo(...(stroke.at(-1) ?? point));
    this.#pen.lineTo(...point);
    this.#pen.stroke();
    stroke.push(point);
  }
}
