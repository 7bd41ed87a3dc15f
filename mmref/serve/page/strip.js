// The row or column of photos. Only those in view are in the document, so there may be any number.

import { $, fill } from "./dom.js";
import { counted } from "./words.js";

const PITCH = 68; // Pixels from one photo to the next.

export class Strip {
  #shown = { photos: [] };

  constructor(element, store, onOpen) {
    Object.assign(this, { element, store, onOpen });
    element.style.setProperty("--pitch", `${PITCH}px`);
    element.onscroll = () => this.#fill();
    new ResizeObserver(() => this.#centre()).observe(element);
  }

  get #length() {
    return Math.max(this.element.clientWidth, this.element.clientHeight);
  }

  /** `stateOf(name)` gives {count, unreviewed, hasDraft}. */
  show(photos, photo, stateOf) {
    const hasMoved = photo !== this.#shown.photo;
    this.#shown = { photos, photo, stateOf };
    this.element.style.setProperty("--count", photos.length);
    if (hasMoved) this.#centre();
    else this.#fill();
  }

  /** It can scroll along only one of the two axes. */
  #centre() {
    const { photos, photo } = this.#shown;
    const offset = (photos.indexOf(photo) + 0.5) * PITCH - this.#length / 2;
    this.element.scrollTo(offset, offset);
    this.#fill();
  }

  #fill() {
    const { photos, photo, stateOf } = this.#shown;
    const size = Math.min(photos.length, Math.ceil(this.#length / PITCH) + 1);
    const offset = Math.max(this.element.scrollLeft, this.element.scrollTop, 0);
    const first = Math.min(Math.floor(offset / PITCH), photos.length - size);
    // A photo keeps its element while it is in view, so that its picture is fetched once.
    const placeOf = (_, slot) => first + ((slot - (first % size) + size) % size);
    const places = Array.from({ length: size }, placeOf);
    fill($("ul", this.element), "#photo-item", places, (item, place) => {
      const name = photos[place];
      const { count, unreviewed, hasDraft } = stateOf(name);
      item.style.setProperty("--place", place);
      if (item.dataset.name !== name) this.#showPicture(item, name);
      $("b", item).textContent = hasDraft ? "…" : count || "";
      $("b", item).className = unreviewed || hasDraft ? "unreviewed" : "";
      const remark = unreviewed ? `, ${unreviewed} to review` : "";
      Object.assign($("button", item), {
        title: name,
        ariaLabel: `${name}: ${counted(count, "label")}${remark}`,
        ariaCurrent: name === photo,
        onclick: () => this.onOpen(name),
      });
    });
  }

  /** The name shows until the picture has come, and stays if it cannot be read. */
  async #showPicture(item, name) {
    const image = $("img", item);
    item.dataset.name = $("span", item).textContent = name;
    image.hidden = true;
    image.onload = () => (image.hidden = false);
    const source = await this.store.thumbnail(name).catch(() => null);
    if (source && item.dataset.name === name) image.src = source;
  }
}
