// A box is [x1, y1, x2, y2] in the photo's pixels.

const SMALLEST_SIDE = 2;
const SAME_OBJECT_IOU = 0.85;

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

export const area = ([x1, y1, x2, y2]) => (x2 - x1) * (y2 - y1);

export const holds = ([x1, y1, x2, y2], [x, y]) => x1 <= x && x <= x2 && y1 <= y && y <= y2;

export const describe = (box) => box.map(Math.round).join(", ");

/** The nearest box that a table can hold: ordered, whole, inside the photo and not empty. */
export function tidied(box, { width, height }) {
  const [[x1, x2], [y1, y2]] = [width, height].map((size, axis) => {
    const [start, end] = [box[axis], box[axis + 2]].map(Math.round).sort((a, b) => a - b);
    const least = Math.min(SMALLEST_SIDE, size);
    const from = clamp(start, 0, size - least);
    return [from, clamp(end, from + least, size)];
  });
  return [x1, y1, x2, y2];
}

/** `box` with the `edges` that these indices name shifted. If all are, it keeps its size. */
export function shifted(box, edges, shift, photo) {
  if (edges.length === 4) {
    const size = [photo.width, photo.height];
    shift = shift.map((by, axis) => Math.round(clamp(by, -box[axis], size[axis] - box[axis + 2])));
  }
  return tidied(
    box.map((at, edge) => at + (edges.includes(edge) ? shift[edge % 2] : 0)),
    photo,
  );
}

export function iou(a, b) {
  const [width, height] = [0, 1].map((i) => Math.min(a[i + 2], b[i + 2]) - Math.max(a[i], b[i]));
  const shared = Math.max(width, 0) * Math.max(height, 0);
  return shared / (area(a) + area(b) - shared);
}

export const isSameObject = (a, b) => iou(a, b) >= SAME_OBJECT_IOU;
