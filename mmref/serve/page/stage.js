// The photo with its heat map and boxes, and the ways to change the box on it.

import { area, holds, shifted, tidied } from "./boxes.js";
import { $, fill } from "./dom.js";

const ALL_EDGES = [0, 1, 2, 3];
const FAR_EDGES = [2, 3];
const CLICK_PIXELS = 5; // A pointer that strays less than this has clicked, not dragged.
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const COLD = [10, 5, 40, 95];
const HOT = [255, 190, 70, 95];

export class Stage {
  #shown = {};
  #drag = null;

  /** `onEdit` is given each box that the user makes. */
  constructor(element, onEdit) {
    Object.assign(this, { element, onEdit, box: $("#box", element) });
    element.onpointerdown = (event) => this.#press(event);
    element.onpointermove = (event) => this.#move(event);
    element.onpointerup = (event) => this.#release(event);
    element.onpointercancel = () => this.#endDrag();
    element.onkeydown = (event) => this.#key(event);
  }

  show({ photo, answer, box, isCorrected }) {
    const before = this.#shown;
    this.#shown = { photo, answer, box, isCorrected };
    this.element.hidden = !photo;
    if (photo !== before.photo) this.#drag = null;
    if (!photo) return;
    if (photo !== before.photo) {
      Object.assign($("img", this.element), { src: photo.preview, alt: photo.name });
      this.element.style.setProperty("--ratio", photo.width / photo.height);
    }
    if (answer !== before.answer) this.#paintHeat(answer);
    const others = answer?.box ? answer.candidates.slice(1) : [];
    fill($(".runners-up", this.element), "#runner-up", others, (item, other, index) => {
      const isMeant = answer.objects.includes(other);
      item.classList.toggle("meant", isMeant);
      this.#mark(item, other.box, isMeant ? other.score.toFixed(2) : index + 2);
    });
    this.#showBox();
  }

  #showBox() {
    const box = this.#drag?.box ?? this.#shown.box;
    const isCorrected = Boolean(this.#drag?.box) || this.#shown.isCorrected;
    this.box.hidden = !box;
    this.box.classList.toggle("corrected", isCorrected);
    if (box) this.#mark(this.box, box, isCorrected ? "yours" : this.#shown.answer.score.toFixed(2));
  }

  #mark(element, box, label) {
    this.#place(element, box);
    element.classList.toggle("at-top", box[1] < 0.07 * this.#shown.photo.height);
    $(".tag", element).textContent = label;
  }

  #place({ style }, [x1, y1, x2, y2]) {
    const { width, height } = this.#shown.photo;
    style.left = `${(100 * x1) / width}%`;
    style.top = `${(100 * y1) / height}%`;
    style.width = `${(100 * (x2 - x1)) / width}%`;
    style.height = `${(100 * (y2 - y1)) / height}%`;
  }

  #paintHeat(answer) {
    const canvas = $("canvas", this.element);
    canvas.hidden = !answer?.heat;
    if (canvas.hidden) return;
    const levels = answer.heat.flat();
    const brightest = levels.reduce((a, b) => Math.max(a, b), 0.5); // What it doubts stays dim.
    const pixels = new ImageData(answer.heat[0].length, answer.heat.length);
    levels.forEach((level, index) => {
      const colour = COLD.map((cold, part) => cold + ((HOT[part] - cold) * level) / brightest);
      pixels.data.set(colour, 4 * index);
    });
    Object.assign(canvas, { width: pixels.width, height: pixels.height });
    canvas.getContext("2d").putImageData(pixels, 0, 0);
    this.#place(canvas, answer.heat_box);
  }

  #pointOf(event) {
    const { left, top, width, height } = this.element.getBoundingClientRect();
    const { photo } = this.#shown;
    return [
      ((event.clientX - left) * photo.width) / width,
      ((event.clientY - top) * photo.height) / height,
    ];
  }

  #press(event) {
    if (event.button || !event.isPrimary) return;
    const point = this.#pointOf(event);
    const { photo, box } = this.#shown;
    const grabbed = this.box.contains(event.target) && !event.shiftKey;
    const edges = event.target.dataset.edges?.split(" ").map(Number) ?? ALL_EDGES;
    this.#drag = grabbed
      ? { start: event, point, from: tidied(box, photo), edges }
      : { start: event, point, from: [...point, ...point], edges: FAR_EDGES };
    this.element.setPointerCapture(event.pointerId);
  }

  #move(event) {
    const drag = this.#drag;
    if (drag?.start.pointerId !== event.pointerId) return;
    const strayed = Math.hypot(event.x - drag.start.x, event.y - drag.start.y);
    if (!drag.box && strayed < CLICK_PIXELS) return;
    const shift = this.#pointOf(event).map((at, axis) => at - drag.point[axis]);
    drag.box = shifted(drag.from, drag.edges, shift, this.#shown.photo);
    this.#showBox();
  }

  #release(event) {
    if (this.#drag?.start.pointerId !== event.pointerId) return;
    const box = this.#drag.box ?? this.#runnerUpAt(this.#drag.point);
    this.#endDrag();
    if (box) this.onEdit(box);
  }

  #endDrag() {
    this.#drag = null;
    this.#showBox();
  }

  /** The smallest box that shows at `point`, unless that is the main one. */
  #runnerUpAt(point) {
    const { answer, box } = this.#shown;
    const marks = $(".runners-up", this.element).children;
    const showing = answer?.candidates.slice(1).filter((_, index) => marks[index]?.offsetParent);
    const [smallest] = [box, ...(showing ?? []).map((other) => other.box)]
      .filter((candidate) => candidate && holds(candidate, point))
      .sort((a, b) => area(a) - area(b));
    return smallest === box ? null : smallest;
  }

  #key(event) {
    if (!ARROWS[event.key]) return;
    event.preventDefault();
    const { photo, box } = this.#shown;
    const step = Math.ceil(Math.max(photo.width, photo.height) / 200);
    const shift = ARROWS[event.key].map((sign) => sign * step);
    this.onEdit(shifted(tidied(box, photo), event.shiftKey ? FAR_EDGES : ALL_EDGES, shift, photo));
  }
}
