// The server's rules for a text (mmref/utils/words.py), so that a key press needs no reply.

const MAX_CHARACTERS = 2000;
const MAX_WORDS = 128;
const UNSEEN = /['’\p{Default_Ignorable_Code_Point}\p{Cf}]/gu;
const WORD = /\p{Unified_Ideograph}|(?:(?!\p{Unified_Ideograph})[\p{L}\p{M}\p{N}])+/gu;

export const tidy = (text) =>
  text
    .toWellFormed()
    .normalize()
    .replace(/[\s\p{Cc}]+/gu, " ")
    .trim();

/** Why a table cannot hold `text`, or "" if it can. */
export function faultOf(text) {
  const words = text.replace(UNSEEN, "").normalize("NFKC").match(WORD)?.length;
  if (!words) return "Describe the object in words, as in “the left cup”.";
  if (words > MAX_WORDS)
    return `The text has ${words} words; the limit is ${MAX_WORDS}. Shorten it.`;
  if ([...text].length > MAX_CHARACTERS)
    return `The text is past ${MAX_CHARACTERS} characters. Shorten it.`;
  return "";
}

export const counted = (count, noun) =>
  `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
