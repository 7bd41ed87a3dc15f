// The photo with its heat map, masks and boxes, and what a pointer can do on it.

import { area, holds, isSameObject, shifted, tidied } from "./boxes.js";
import { $, fill } from "./dom.js";
import { brush, pathOf } from "./masks.js";

const ALL_EDGES = [0, 1, 2, 3];
const FAR_EDGES = [2, 3];
const CLICK_PIXELS = 5; // A pointer that strays less than this has clicked, not dragged.
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const COLD = [10, 5, 40, 95];
const HOT = [255, 190, 70, 95];
const MASK_SIDE = 1600;
const MAX_ZOOM = 8;

export class Stage {
  #drag = null;
  #painted = {};
  #paths = [];
  #zoom = 1;
  #kept = [];
  #wasDragged = false;

  constructor(element, editor) {
    Object.assign(this, { element, editor, frame: element.parentElement });
    element.onpointerdown = (event) => this.#press(event);
    window.onpointermove = (event) => this.#move(event); // A drag may leave the photo.
    window.onpointerup = (event) => this.#release(event);
    window.onpointercancel = () => this.#endDrag();
    element.onclick = (event) => this.#click(event);
    element.onkeydown = (event) => this.#key(event);
    element.onwheel = (event) => {
      if (!event.ctrlKey) return;
      event.preventDefault();
      this.#zoomTo(this.#zoom * 2 ** (-Math.sign(event.deltaY) / 4), event);
    };
  }

  show() {
    const { photo, shown, answer, question, tool, all, open, chosen, namesake } = this.editor;
    this.element.hidden = !shown;
    if (shown !== this.#painted.shown) [this.#drag, this.#painted] = [null, { shown }];
    if (!shown) return;
    const image = $("img", this.element);
    if (image.src !== shown.preview) {
      Object.assign(image, { src: shown.preview, alt: photo });
      this.element.style.setProperty("--ratio", shown.width / shown.height);
      this.element.style.setProperty("--zoom", (this.#zoom = 1));
    }
    this.element.dataset.tool = tool;
    this.#paintHeat(question && !chosen && answer?.question.photo === photo ? answer : null);
    const others = all.filter(
      (label) => label.id !== open?.id && label.objects !== (chosen && namesake?.objects),
    );
    const kept = others.flatMap((label) => label.objects.map((object) => ({ ...object, label })));
    this.#kept = kept;
    const tags = Map.groupBy(kept, ({ box }) => String(box));
    fill(
      $(".kept", this.element),
      "#kept-box",
      [...tags.values()],
      (item, [{ box, label }, ...more]) => {
        item.classList.toggle("unreviewed", label.doubt !== null);
        item.dataset.id = label.id;
        this.#mark(item, box, (label.text || "no text") + (more.length ? ` +${more.length}` : ""));
      },
    );
    const runnersUp = this.#runnersUp();
    fill($(".runners-up", this.element), "#kept-box", runnersUp, (item, { box, index }) => {
      item.dataset.candidate = index;
      this.#mark(item, box, index + 1);
    });
    this.element.classList.toggle("asking", Boolean(question || chosen));
    this.#showObjects();
    this.#paintMasks(question || chosen ? this.editor.objects : kept);
  }

  #runnersUp() {
    const { candidates, objects } = this.editor;
    const isTaken = (box) => objects.some((object) => isSameObject(object.box, box));
    return candidates.map(({ box }, index) => ({ box, index })).filter(({ box }) => !isTaken(box));
  }

  #showObjects() {
    const { objects, chosen, label, namesake, active, draft } = this.editor;
    const drag = this.#drag;
    const all = drag?.box ? objects.toSpliced(drag.index, 1, { box: drag.box }) : objects;
    const doubt = label ? label.doubt : draft ? null : namesake?.doubt;
    fill($(".objects", this.element), "#object-box", all, (item, { box, score }, index) => {
      item.classList.toggle("chosen", (Boolean(chosen) && doubt === null) || box === drag?.box);
      item.classList.toggle("active", all.length > 1 && index === active);
      item.dataset.index = index;
      $("button", item).hidden = objects.length < 2;
      this.#mark(item, box, score?.toFixed(2) ?? "");
    });
  }

  #mark(element, box, text) {
    this.#place(element, box);
    element.classList.toggle("at-top", box[1] < 0.07 * this.editor.shown.height);
    element.classList.toggle("at-right", box[0] > 0.7 * this.editor.shown.width);
    $(".tag", element).textContent = text;
  }

  #place({ style }, [x1, y1, x2, y2]) {
    const { width, height } = this.editor.shown;
    style.left = `${(100 * x1) / width}%`;
    style.top = `${(100 * y1) / height}%`;
    style.width = `${(100 * (x2 - x1)) / width}%`;
    style.height = `${(100 * (y2 - y1)) / height}%`;
  }

  #paintHeat(answer) {
    const canvas = $("#heat");
    canvas.hidden = !answer?.heat;
    if (canvas.hidden || answer === this.#painted.answer) return;
    this.#painted.answer = answer;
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

  async #paintMasks(objects) {
    const masks = objects.map(({ mask }) => mask).filter(Boolean);
    if (String(masks) === this.#painted.masks) return;
    const key = (this.#painted.masks = String(masks));
    const paths = await Promise.all(masks.map((mask) => pathOf(mask, this.editor.store)));
    if (key !== this.#painted.masks) return;
    this.#paths = paths;
    this.#paintPaths();
  }

  #paintPaths() {
    const [canvas, stroke, { shown }] = [$("#masks"), this.#drag?.stroke, this.editor];
    canvas.hidden = !shown || !(this.#paths.length || stroke);
    if (canvas.hidden) return;
    const scale = MASK_SIDE / Math.max(shown.width, shown.height);
    Object.assign(canvas, { width: shown.width * scale, height: shown.height * scale });
    const context = canvas.getContext("2d");
    context.scale(scale, scale);
    context.fillStyle = context.strokeStyle = "#00b0ff";
    for (const path of this.#paths) context.fill(path);
    if (stroke) brush(context, stroke);
  }

  #pointOf(event) {
    const { left, top, width, height } = this.element.getBoundingClientRect();
    const { shown } = this.editor;
    return [((event.x - left) * shown.width) / width, ((event.y - top) * shown.height) / height];
  }

  /** Keeps what is under the pointer there. */
  #zoomTo(zoom, pointer) {
    const before = this.element.getBoundingClientRect();
    this.element.style.setProperty("--zoom", (this.#zoom = Math.min(Math.max(zoom, 1), MAX_ZOOM)));
    const after = this.element.getBoundingClientRect();
    const growth = after.width / before.width;
    const strayed = (axis) => after[axis] + (pointer[axis] - before[axis]) * growth - pointer[axis];
    this.frame.scrollBy(strayed("x"), strayed("y"));
  }

  #press(event) {
    if (event.button || !event.isPrimary) return this.#endDrag();
    const { tool, objects, shown, isChangeable, active } = this.editor;
    const point = this.#pointOf(event);
    const edges = event.target.dataset.edges?.split(" ").map(Number);
    const drag = { start: event, point };
    this.#wasDragged = false;
    if (tool === "paint" || tool === "erase") {
      const index = holds(objects[active]?.box ?? [], point)
        ? active
        : objects.findIndex(({ box }) => holds(box, point));
      const width = ($("#brush").valueAsNumber * shown.width) / this.element.clientWidth;
      this.#drag = {
        ...drag,
        index: index < 0 ? active : index,
        stroke: { points: [point], width, erases: tool === "erase" },
      };
    } else if (edges && isChangeable && !event.shiftKey) {
      const index = Number(event.target.parentElement.dataset.index);
      this.#drag = { ...drag, index, edges, from: tidied(objects[index].box, shown), isOld: true };
    } else if (event.pointerType !== "touch" || tool) {
      // A finger scrolls, unless it has a tool.
      this.#drag = { ...drag, index: objects.length, edges: FAR_EDGES, from: [...point, ...point] };
    }
  }

  #move(event) {
    this.element.classList.toggle("adding", event.shiftKey);
    const drag = this.#drag;
    if (drag?.start.pointerId !== event.pointerId) return;
    const point = this.#pointOf(event);
    if (drag.stroke) {
      drag.stroke.points.push(point);
      return this.#paintPaths();
    }
    if (!drag.box && Math.hypot(event.x - drag.start.x, event.y - drag.start.y) < CLICK_PIXELS)
      return;
    drag.box = shifted(
      drag.from,
      drag.edges,
      point.map((at, axis) => at - drag.point[axis]),
      this.editor.shown,
    );
    this.#showObjects();
  }

  #release(event) {
    const drag = this.#drag;
    if (drag?.start.pointerId !== event.pointerId) return;
    const { x, y } = drag.start;
    const isBox = Math.min(Math.abs(event.x - x), Math.abs(event.y - y)) >= CLICK_PIXELS / 2;
    this.#wasDragged = Boolean(drag.box || drag.stroke);
    this.#endDrag();
    if (drag.stroke) this.editor.paint(drag.stroke, drag.index);
    else if (drag.box && drag.isOld) this.editor.reshape(drag.index, drag.box);
    else if (drag.box && isBox) this.editor.draw(drag.box, event.shiftKey || undefined);
  }

  #endDrag() {
    this.#drag = null;
    if (!this.editor.shown) return;
    this.#showObjects();
    this.#paintPaths();
  }

  /** A click never changes a box that a person has kept. It opens its label. */
  #click(event) {
    const { editor } = this;
    if (event.detail > 1 || (event.detail && this.#wasDragged) || !editor.shown) return;
    const adds = event.shiftKey || editor.tool === "add";
    const { id, candidate, index } = event.target.closest(".box")?.dataset ?? {};
    if (event.target.matches("button")) return editor.removeObject(Number(index));
    if (candidate) return editor.pick(Number(candidate), adds);
    if (id) return editor.openLabel(id);
    const point = this.#pointOf(event);
    const smallest = (boxes) =>
      boxes.filter(({ box }) => holds(box, point)).sort((a, b) => area(a.box) - area(b.box))[0];
    const own = smallest(editor.objects.map(({ box }, place) => ({ box, place })));
    const guess = $("#show-others").checked && smallest(this.#runnersUp());
    const isKept = $(".objects .chosen", this.element);
    if (guess && (adds || !isKept) && !(own && area(own.box) < area(guess.box))) {
      return editor.pick(guess.index, adds);
    }
    const other = !own && (isKept || !editor.question) && !editor.draft && smallest(this.#kept);
    if (other) return editor.openLabel(other.label.id);
    editor.active = own?.place ?? editor.active;
    editor.update();
  }

  #key(event) {
    const { index } = event.target.dataset;
    if (!ARROWS[event.key] || !index) return;
    event.preventDefault();
    event.stopPropagation();
    const { shown, objects } = this.editor;
    const step = Math.ceil(Math.max(shown.width, shown.height) / 200);
    const shift = ARROWS[event.key].map((sign) => sign * step);
    const box = shifted(
      tidied(objects[index].box, shown),
      event.shiftKey ? FAR_EDGES : ALL_EDGES,
      shift,
      shown,
    );
    this.editor.reshape(Number(index), box, "nudging");
  }
}
