// What the user is working on, and what they can do to it.
//
// The text field belongs to the open label, if there is one. If not, it holds a question for the
// model, or the words for a `draft`: boxes that have no usable text yet, and so are no label.

import { Asker } from "./asker.js";
import { iou, isSameObject, tidied } from "./boxes.js";
import { distinctObjects, idOf, joined, newLabel, saysTheSame } from "./changes.js";
import { Labels } from "./labels.js";
import { brushed, pathOf } from "./masks.js";
import { Memory } from "./memory.js";
import { Model } from "./model.js";
import { faultOf, tidy } from "./words.js";

const SAME_MASK_IOU = 0.5;
const RECENT_TEXTS = 6;
const MESSAGE_SECONDS = 12;

export class Editor {
  photos = [];
  photo = null; // Its name.
  shown = null; // Its {width, height, preview}, once those and its labels are here.
  typed = "";
  open = null; // {id, text}. The text is the label's when it was opened, or null for a new label.
  isUnsaved = false; // Whether the open label could not take what is typed.
  isTyping = false; // Whether the text was typed here, so that the field has something to undo.
  draft = null;
  active = 0; // The object that the corners, the brush and the arrow keys change.
  failure = ""; // Why the photo cannot be shown.
  tool = ""; // Or "draw", "redraw", "add", "paint" or "erase".
  review = null; // {queue: [{photo, id}], place}
  message = null; // {text, isProblem}
  jobs = 0;
  onReviewed; // Called past the end of the review's queue.
  #outlining = new Set();
  #timer;

  constructor(store, onChange) {
    Object.assign(this, { store, onChange, model: new Model(store), asker: new Asker(this) });
    this.options = { masks: false, findAll: false, heat: !store.name };
    this.tab = new Memory(sessionStorage, store.key);
    this.browser = new Memory(localStorage, store.key);
    const onRefusal = (reason) => this.complain(`A change was not saved. ${reason}`);
    this.labels = new Labels(store, { onChange: () => this.update(), onRefusal });
    this.recent = this.browser.get("recent") ?? [];
  }

  get text() {
    return tidy(this.typed);
  }
  get all() {
    return this.shown ? this.labels.of(this.photo) : [];
  }
  get label() {
    return this.all.find(({ id }) => id === this.open?.id);
  }
  /** Another label with the words that are typed. */
  get namesake() {
    return this.all.find((label) => label.id !== this.open?.id && saysTheSame(label, this));
  }
  get question() {
    return this.shown && !faultOf(this.text)
      ? { photo: this.photo, text: this.text, ...this.options }
      : null;
  }
  get answer() {
    return this.asker.answer;
  }
  get isAnswered() {
    return this.asker.isCurrent;
  }
  get candidates() {
    return this.question && this.answer?.question.photo === this.photo
      ? this.#fitted(this.answer)
      : [];
  }
  /** The objects that the user has chosen for the text, or undefined if only the model has. */
  get chosen() {
    return this.label?.objects ?? this.draft ?? this.namesake?.objects;
  }
  get objects() {
    return this.chosen ?? this.candidates.slice(0, this.answer?.count);
  }
  get isChangeable() {
    return Boolean(this.shown && (this.chosen || this.isAnswered));
  }
  get isBusy() {
    return Boolean(this.jobs || (!this.isAnswered && this.question));
  }

  /** The answer's candidates in whole pixels. One that is labelled already takes that box. */
  #fitted({ candidates }, all = this.all, shown = this.shown) {
    const kept = all
      .filter((x) => x.doubt === null && x.id !== this.open?.id)
      .flatMap((x) => x.objects);
    return candidates.map(({ box, mask, score }) => {
      const same = kept.find((object) => isSameObject(object.box, box));
      return { box: same?.box ?? tidied(box, shown), mask: same?.mask || mask, score };
    });
  }

  /** Bring everything in line with the state. Every action ends with this. */
  update() {
    const { label } = this;
    if (this.shown && this.open && !label) this.open = null;
    if (label && !this.isUnsaved && tidy(label.text) !== this.text) this.typed = label.text;
    this.active = Math.max(0, Math.min(this.active, this.objects.length - 1));
    if (this.shown) {
      const { photo, typed, open, isUnsaved, options, review, draft } = this;
      this.tab.set("place", { photo, typed, open, isUnsaved, options, review });
      if (draft && !open) this.browser.set(`draft/${photo}`, { objects: draft, typed });
    }
    this.asker.catchUp();
    this.onChange();
  }

  /** Run a slow job, during which the page counts as busy, and tell of its failure. */
  async doing(job) {
    this.jobs++;
    this.onChange();
    try {
      return await job();
    } catch (error) {
      this.complain(error.message);
    } finally {
      this.jobs--;
      this.update();
    }
  }

  complain = (text) => this.tell(text, true);

  /** It goes with the next thing that the user does, or after a while. */
  tell(text, isProblem = false) {
    this.message = text ? { text, isProblem } : null;
    clearTimeout(this.#timer);
    if (text) this.#timer = setTimeout(() => this.tell(""), 1000 * MESSAGE_SECONDS);
    this.onChange();
  }

  /** Go on where this tab, or else this browser, left off. */
  resume() {
    const { photo, options, review, ...place } = this.tab.get("place") ?? {
      photo: this.browser.get("photo"),
    };
    Object.assign(this, options && { options, review });
    return this.photos.includes(photo) ? this.go(photo, place) : this.go(this.photos[0] ?? null);
  }

  /** Open a photo. A question that was not kept as a label comes along. */
  go(photo, place = {}) {
    const question = this.open || this.draft ? "" : this.typed;
    this.#close();
    const draft = this.browser.get(`draft/${photo}`);
    Object.assign(this, { photo, shown: null, failure: "", draft: draft?.objects ?? null });
    Object.assign(this, { typed: draft?.typed ?? question, ...place });
    this.browser.set("photo", photo);
    if (photo === null) return this.update();
    const isKnown = this.labels.has(photo); // Then they show at once, and are checked meanwhile.
    if (isKnown) Promise.allSettled([this.labels.load([photo])]).then(() => this.update());
    return this.doing(async () => {
      try {
        const loaded = isKnown || this.labels.load([photo]);
        const [shown] = await Promise.all([this.model.show(photo), loaded]);
        if (photo !== this.photo) return;
        this.shown = shown;
        if (this.open && this.open.text === undefined) this.open.text = this.label?.text;
      } catch (error) {
        if (photo === this.photo) this.failure = error.message;
      }
    });
  }

  /** Once the server is back. */
  retry() {
    if (this.answer?.problem) this.asker.answer = null;
    if (!this.shown) this.go(this.photo ?? this.photos[0] ?? null);
  }

  step(by) {
    if (this.review) return this.goToReview(this.review.place + by);
    const photo = this.photos[this.photos.indexOf(this.photo) + by];
    if (photo !== undefined) return this.go(photo);
    if (by > 0 && this.photo) this.tell("This is the last photo.");
  }

  goToReview(place) {
    const entry = this.review.queue[Math.max(place, 0)];
    if (!entry) return this.onReviewed();
    this.review.place = Math.max(place, 0);
    return this.go(entry.photo, { open: { id: entry.id } });
  }

  type(typed) {
    Object.assign(this, { typed, isTyping: true });
    this.#saveText(false);
    this.tell("");
    this.update();
  }

  /** While a text cannot be used, a label keeps the one it had, and a new one is a draft again. */
  #saveText(isFinal) {
    const { label, text } = this;
    const isUsable = !faultOf(text) && (isFinal || !this.namesake); // More may be on its way.
    this.isUnsaved = Boolean(label) && !isUsable;
    if (label && (isUsable || this.open.text !== null)) {
      this.#put({ ...label, text: isUsable ? text : this.open.text, doubt: null }, "typing");
    } else if (label) {
      this.labels.edit([this.photo], (all) => all.filter(({ id }) => id !== label.id), "typing");
      Object.assign(this, { open: null, isUnsaved: false, draft: label.objects });
    } else if (this.shown && this.draft && isUsable) {
      const made = newLabel(text, this.draft);
      this.#dropDraft();
      this.open = { id: made.id, text: null };
      this.#put(made, "typing");
    }
  }

  #put(label, series, photo = this.photo) {
    this.labels.edit(
      [photo],
      (all) => {
        const isOld = all.some(({ id }) => id === label.id);
        return joined(
          isOld ? all.map((x) => (x.id === label.id ? label : x)) : [...all, label],
          label.id,
        );
      },
      series,
    );
    if (this.options.masks) this.outline(label, photo);
  }

  #dropDraft() {
    this.draft = null;
    this.browser.set(`draft/${this.photo}`, null);
  }

  #close() {
    if (this.isUnsaved || (this.draft && !this.open)) this.#saveText(true);
    const { label, draft } = this;
    if (label?.text && label.doubt === null) this.#remember(label.text);
    if (this.open || !draft) this.typed = this.browser.get(`draft/${this.photo}`)?.typed ?? "";
    Object.assign(this, { open: null, isUnsaved: false, tool: "", active: 0, message: null });
    this.isTyping = false;
    this.labels.endSeries();
  }

  #remember(text) {
    if (!this.recent.includes(text)) this.recent = [text, ...this.recent].slice(0, RECENT_TEXTS);
    this.browser.set("recent", this.recent);
  }

  openLabel(id) {
    this.#close();
    const label = this.all.find((x) => x.id === id);
    if (label) Object.assign(this, { open: { id, text: label.text }, typed: label.text });
    if (label && this.options.masks) this.outline(label);
    this.update();
  }

  /** Start on a sentence afresh, with `draft` as its objects if given. */
  begin(typed, draft = null) {
    this.#close();
    if (draft) this.draft = draft;
    this.type(typed);
  }

  /** Put down the tool, or else the label, or else the draft and the text. */
  escape() {
    if (this.tool) this.tool = "";
    else if (this.review) this.endReview();
    else {
      if (!this.open) this.#dropDraft();
      this.#close();
    }
    this.update();
  }

  endReview() {
    this.review = null;
    this.#close();
  }

  /** Keep what shows, and be ready for the next label. */
  keep() {
    const { text, photo, shown, question } = this;
    if (!shown) return;
    if (!question && (this.isUnsaved || !this.label)) {
      if (text || this.draft || this.isUnsaved) this.complain(faultOf(text));
      return;
    }
    if (this.chosen) this.#choose(this.chosen);
    else if (this.isAnswered && this.answer.problem) return this.complain(this.answer.problem);
    else if (this.isAnswered) this.#choose(this.objects);
    else {
      // Whoever types ahead gets the answer to their own sentence, when it comes.
      this.doing(async () => {
        const answer = await this.asker.answerTo(question);
        if (answer.problem) throw new Error(`“${text}” was not kept. ${answer.problem}`);
        const objects = this.#fitted(answer, this.labels.of(photo), shown).slice(0, answer.count);
        this.#put(newLabel(text, plain(objects)), null, photo);
      });
      this.#remember(text);
    }
    return this.#finish();
  }

  #finish() {
    this.#close();
    if (this.review) this.step(1);
    this.update();
    return true;
  }

  /** Keep, and ask the next photo the same. */
  keepAndRepeat() {
    const { text, review } = this;
    if (!this.keep() || review) return;
    this.typed = text;
    this.step(1);
    this.update();
  }

  /** Keep, and take another text for the same objects. */
  keepAndDescribeAgain() {
    const objects = plain(this.objects);
    if (objects.length && this.isChangeable && !this.review && this.keep()) this.begin("", objects);
  }

  /** Make these the objects of the text: of its label if it has one, and else of a new one. */
  #choose(objects, series) {
    if (!this.label && !this.draft && this.namesake)
      this.open = { id: this.namesake.id, text: this.namesake.text };
    this.message = null;
    if (this.label)
      return this.#put({ ...this.label, objects: plain(objects), doubt: null }, series);
    this.draft = plain(objects);
    this.#saveText(false);
  }

  /** The candidate at `index` alone, or with `adds`, it as well or no longer. */
  pick(index, adds = this.tool === "add") {
    const candidate = this.candidates[index];
    if (!candidate || !this.isAnswered) return;
    if (!adds) {
      this.#choose([candidate]);
      return this.#finish();
    }
    const others = this.objects.filter(({ box }) => String(box) !== String(candidate.box));
    this.#choose(others.length < this.objects.length ? others : [...others, candidate]);
    this.update();
  }

  /** Try the next or the previous candidate. */
  cycle(by) {
    const { candidates, objects } = this;
    if (!candidates.length || !this.isAnswered) return;
    const now = candidates.findIndex(
      ({ box }) => objects.length === 1 && isSameObject(box, objects[0].box),
    );
    this.#choose(
      [candidates.at((now < 0 ? Math.min(by, 0) : now + by) % candidates.length)],
      "cycling",
    );
    this.update();
  }

  notThere() {
    if (!this.question) return this.complain(faultOf(this.text) || "Wait for the photo.");
    this.#choose([]);
    this.#finish();
  }

  /** A new box replaces only the model's, unless this label is being reviewed or drawn again. */
  draw(box, adds = this.tool === "add") {
    const label = this.label ?? (this.draft ? null : this.namesake);
    const others = adds && this.isChangeable ? this.objects : [];
    const isKept = label?.doubt === null && label.objects.length > 0;
    if (isKept && !adds && !this.review && this.tool !== "redraw") {
      if (this.label) this.#close();
      this.draft = []; // It starts another label.
    }
    this.#choose([...others, { box, mask: "" }]);
    Object.assign(this, { active: others.length, tool: this.tool === "add" ? "add" : "" });
    this.update();
  }

  reshape(index, box, series) {
    if (!this.isChangeable || !this.objects[index]) return;
    const { box: old, mask } = this.objects[index];
    const keepsMask = !this.options.masks && iou(old, box) >= SAME_MASK_IOU;
    this.#choose(this.objects.with(index, { box, mask: keepsMask ? mask : "" }), series);
    this.active = index;
    this.update();
  }

  removeObject(index) {
    if (!this.isChangeable || this.objects.length < 2) return;
    this.#choose(this.objects.toSpliced(index, 1));
    this.update();
  }

  async paint(stroke, index) {
    const { photo, text } = this;
    const path = await pathOf(this.objects[index]?.mask ?? "", this.store);
    const box = this.objects[index]?.box;
    if (!box || photo !== this.photo || text !== this.text || !this.isChangeable) return;
    const mask = brushed(path, stroke, tidied(box, this.shown), this.shown);
    this.#choose(this.objects.with(index, { box, mask }));
    this.active = index;
    this.update();
  }

  /** Have the mask model outline the label's objects that have no mask. */
  outline(label, photo = this.photo) {
    const keyOf = (box) => JSON.stringify([photo, label.id, box]);
    const boxes = label.objects
      .filter((x) => !x.mask && !this.#outlining.has(keyOf(x.box)))
      .map((x) => x.box);
    if (!boxes.length) return;
    boxes.forEach((box) => this.#outlining.add(keyOf(box)));
    this.doing(async () => {
      const masks = await this.model.outlines(photo, boxes).finally(() => {
        boxes.forEach((box) => this.#outlining.delete(keyOf(box)));
      });
      const outlined = ({ box, mask }) => ({
        box,
        mask: mask || (masks[boxes.map(String).indexOf(String(box))] ?? ""),
      });
      this.labels.amend(photo, (all) =>
        all.map((x) => (x.id === label.id ? { ...x, objects: x.objects.map(outlined) } : x)),
      );
    });
  }

  remove(id) {
    const label = this.all.find((x) => x.id === id);
    if (!label) return;
    const wasOpen = id === this.open?.id;
    if (wasOpen) {
      this.isUnsaved = false;
      this.#close();
    }
    this.labels.edit([this.photo], (all) => all.filter((x) => x.id !== id));
    if (wasOpen && this.review) this.step(1);
    this.tell(`Deleted “${label.text}”. Undo brings it back.`);
    this.update();
  }

  undo() {
    if (!this.draft || this.open) return this.#show(this.labels.undo);
    this.#dropDraft();
    this.update();
  }

  redo = () => this.#show(this.labels.redo);

  /** Undo or redo, and go to where that changed something. */
  #show(travel) {
    const openId = this.open?.id;
    this.isUnsaved = false;
    this.#close();
    const [change] = travel() ?? [];
    const isIt = ({ photo, id }) => change && photo === change.photo && id === idOf(change);
    const place = this.review?.queue.findIndex(isIt) ?? -1;
    if (place >= 0) this.goToReview(place);
    else if (change && change.photo !== this.photo && this.photos.includes(change.photo)) {
      this.review = null;
      this.go(change.photo);
    } else if (openId) this.openLabel(openId);
    this.update();
  }
}

const plain = (objects) => distinctObjects(objects.map(({ box, mask }) => ({ box, mask })));
