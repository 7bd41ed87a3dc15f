// The keyboard. The text field mostly has the focus, so plain digits count only outside it.

import { $ } from "./dom.js";

export function listenToKeys(editor, nextUnlabelled) {
  document.onkeydown = (event) => {
    const action = event.isComposing ? null : actionOf(event, editor, nextUnlabelled);
    if (!action) return;
    event.preventDefault();
    // A held key moves through photos, but never keeps or deletes what nobody has seen.
    if (!event.repeat || /^(Arrow|Page|z$)/i.test(event.key)) action();
  };
}

function actionOf(
  { key, code, target, shiftKey, altKey, ctrlKey, metaKey },
  editor,
  nextUnlabelled,
) {
  const isInField = target === $("#text");
  if (!isInField && target.matches("input:not([type=checkbox]), textarea")) return null;
  if (ctrlKey || metaKey) {
    // The field undoes a text that belongs to no label.
    if (isInField && editor.isTyping && editor.typed && !editor.open) return null;
    const letter = key.toLowerCase();
    return letter === "y" || (letter === "z" && shiftKey)
      ? editor.redo
      : letter === "z" && (() => editor.undo());
  }
  const digit = code.match(/^(?:Digit|Numpad)(\d)$/)?.[1];
  if (digit && (altKey ? code.startsWith("Digit") : !isInField && editor.question)) {
    return digit === "0"
      ? () => editor.notThere()
      : () => editor.pick(digit - 1, shiftKey || undefined);
  }
  if (key === "Enter" && !target.matches("button, a, summary")) {
    return altKey
      ? () => editor.keepAndDescribeAgain()
      : shiftKey
        ? () => editor.keepAndRepeat()
        : () => editor.keep();
  }
  if (altKey) return null;
  if (key.length === 1 && key !== " ") $("#text").focus();
  const isFree = !isInField || !editor.typed;
  return {
    Escape: () => editor.escape(),
    ArrowDown: () => editor.cycle(1),
    ArrowUp: () => editor.cycle(-1),
    PageDown: shiftKey ? nextUnlabelled : () => editor.step(1),
    PageUp: () => editor.step(-1),
    ArrowRight: isFree && (() => editor.step(1)),
    ArrowLeft: isFree && (() => editor.step(-1)),
    Delete: !isInField && (() => editor.remove(editor.open?.id)),
  }[key];
}
