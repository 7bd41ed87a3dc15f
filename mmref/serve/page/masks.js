// A mask is the text of its cell in a table: COCO's polygons or run lengths, or a PNG's path.

const paths = new Map();
const KEPT_PATHS = 200;

/** COCO's code has each run less the one two before, in signed digits of five bits. */
function expanded(code) {
  const runs = [];
  for (let at = 0; at < code.length;) {
    let [run, scale, digit] = [0, 1, 32];
    for (; digit & 32; scale *= 32) {
      digit = code.charCodeAt(at++) - 48;
      run += (digit & 31) * scale;
    }
    runs.push(run - (digit & 16 ? scale : 0) + (runs.length > 2 ? runs.at(-2) : 0));
  }
  return runs;
}

function trace(path, mask) {
  if (typeof mask[0] === "number") {
    for (let at = 0; at < mask.length; at += 2)
      path[at ? "lineTo" : "moveTo"](mask[at], mask[at + 1]);
    path.closePath();
  } else if (Array.isArray(mask)) {
    for (const part of mask) trace(path, part);
  } else {
    const [height] = mask.size;
    let end = 0;
    (Array.isArray(mask.counts) ? mask.counts : expanded(mask.counts)).forEach((run, index) => {
      let at = end;
      end = Math.min(end + run, height * mask.size[1]);
      while (index % 2 && at < end) {
        // Runs go down the columns, and on into the next.
        const length = Math.min(end - at, height - (at % height));
        path.rect(Math.floor(at / height), at % height, 1, length);
        at += length;
      }
    });
  }
  return path;
}

/** The mask's shape in the photo's pixels. It is empty if there is none, or it cannot be read. */
export function pathOf(mask, store) {
  if (paths.size > KEPT_PATHS) paths.clear();
  const read = async () =>
    trace(new Path2D(), /^[[{]|^$/.test(mask) ? JSON.parse(mask) : await store.mask(mask));
  if (!paths.has(mask))
    paths.set(
      mask,
      read().catch(() => new Path2D()),
    );
  return paths.get(mask);
}

/** Draw a brush's `stroke`, {points, width, erases}, on a canvas in the photo's pixels. */
export function brush(context, { points, width, erases }) {
  context.save();
  Object.assign(context, { lineWidth: width, lineCap: "round", lineJoin: "round" });
  if (erases) context.globalCompositeOperation = "destination-out";
  context.beginPath();
  for (const point of [points[0], ...points]) context.lineTo(...point);
  context.stroke();
  context.restore();
}

/** The mask that `stroke` makes of `path`, within `box`. */
export function brushed(path, stroke, box, { width, height }) {
  const [x1, y1, x2, y2] = box;
  const context = new OffscreenCanvas(x2 - x1, y2 - y1).getContext("2d", {
    willReadFrequently: true,
  });
  context.translate(-x1, -y1);
  context.fill(path);
  brush(context, stroke);
  const { data } = context.getImageData(0, 0, x2 - x1, y2 - y1);
  const edges = [0];
  for (let x = x1; x < x2; x++) {
    for (let y = y1, wasIn = false; y <= y2; y++) {
      const isIn = y < y2 && data[4 * ((y - y1) * (x2 - x1) + x - x1) + 3] > 127;
      if (isIn !== wasIn) edges.push(x * height + y);
      wasIn = isIn;
    }
  }
  const counts = [...edges.slice(1), width * height].map((edge, index) => edge - edges[index]);
  return edges.length > 1 ? JSON.stringify({ size: [height, width], counts }) : "";
}
