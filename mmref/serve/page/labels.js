// The labels as the user sees them: what the store has, and the changes on their way to it.

import { isRefusal, pause } from "./api.js";
import { applied, changesBetween, idOf, reversed } from "./changes.js";
import { Memory } from "./memory.js";

const UNDO_STEPS = 200;
const LARGE_STEP = 100; // Changes. The browser has no room to keep many such steps over a reload.

export class Labels {
  trouble = ""; // Why changes are waiting.
  #stored = new Map();
  #saves = 0;
  #isSaving = false;
  #series = null;

  /** The outbox and the history are lists of steps, each a list of changes. */
  constructor(store, { onChange, onRefusal }) {
    Object.assign(this, {
      store,
      onChange,
      onRefusal,
      memory: new Memory(sessionStorage, store.key),
    });
    this.outbox = this.memory.get("outbox") ?? [];
    [this.done, this.undone] = this.memory.get("history") ?? [[], []];
    this.#save();
  }

  has = (photo) => this.#stored.has(photo);

  of(photo) {
    const own = this.outbox.map((step) => step.filter((change) => change.photo === photo));
    return own.reduce(applied, this.#stored.get(photo) ?? []);
  }

  async load(photos) {
    const saves = this.#saves;
    const read = await this.store.read(photos);
    const isOvertaken = this.#isSaving || saves !== this.#saves;
    for (const [photo, labels] of read) {
      if (!isOvertaken || !this.has(photo)) this.#stored.set(photo, labels);
    }
  }

  /**
   * Make `change(labels, photo)` the labels of each photo, as one step to undo.
   * Steps of one `series` that follow each other, such as typing, are undone together.
   */
  edit(photos, change, series = null) {
    const step = this.#stepOf(photos, change);
    if (!step.length) return;
    const goesOn = series && series === this.#series && continues(this.done.at(-1), step);
    this.done.push(goesOn ? chained(this.done.pop(), step) : step);
    this.done = this.done.filter((step) => step.length).slice(-UNDO_STEPS);
    [this.undone, this.#series] = [[], series];
    this.#send(step);
  }

  /** A change that the user did not make, and so cannot undo. */
  amend(photo, change) {
    this.#send(this.#stepOf([photo], change));
  }

  async whenSaved() {
    while (this.outbox.length) await pause(0.05);
  }

  endSeries() {
    this.#series = null;
  }

  undo = () => this.#travel(this.done, this.undone);
  redo = () => this.#travel(this.undone, this.done);

  #travel(from, to) {
    if (!from.length) return null;
    const step = reversed(from.pop());
    to.push(step);
    this.endSeries();
    this.#send(step);
    return step;
  }

  #stepOf(photos, change) {
    return photos.flatMap((photo) => {
      const old = this.of(photo);
      return changesBetween(photo, old, change(old, photo));
    });
  }

  #send(step) {
    if (!step.length) return;
    // The first step may have arrived already, so it is never changed.
    const goesOn = this.outbox.length > 1 && continues(this.outbox.at(-1), step);
    this.outbox.push(goesOn ? chained(this.outbox.pop(), step) : step);
    this.memory.set("outbox", this.outbox);
    this.memory.set("history", [this.done, this.undone].map(sinceLargeStep));
    this.#save();
  }

  async #save() {
    if (this.#isSaving) return;
    this.#isSaving = true;
    while (this.outbox.length) {
      const step = Map.groupBy(this.outbox[0], ({ photo }) => photo);
      try {
        const change = (photo, labels) => applied(labels, step.get(photo));
        for (const entry of await this.store.update([...step.keys()], change))
          this.#stored.set(...entry);
      } catch (error) {
        if (!isRefusal(error)) {
          this.trouble = error.message;
          this.onChange();
          await pause(0.5);
          continue;
        }
        const [changes] = this.outbox;
        const half = Math.ceil(changes.length / 2);
        // Halving finds the change that is at fault, and makes a step that is too large fit.
        if (changes.length > 1)
          this.outbox.splice(1, 0, changes.slice(0, half), changes.slice(half));
        else this.onRefusal(error.message);
      }
      this.outbox.shift();
      this.memory.set("outbox", this.outbox);
      [this.trouble, this.#saves] = ["", this.#saves + 1];
      this.onChange();
    }
    this.#isSaving = false;
  }
}

const sinceLargeStep = (steps) =>
  steps.slice(steps.findLastIndex((step) => step.length > LARGE_STEP) + 1);

const continues = (first, second) =>
  first?.length === 1 &&
  second.length === 1 &&
  first[0].photo === second[0].photo &&
  idOf(first[0]) === idOf(second[0]);

function chained([{ photo, before }], [{ after }]) {
  return before || after ? [{ photo, before, after }] : [];
}
