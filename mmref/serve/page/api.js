// Calls to the server. Addresses are relative, so that the page works under a proxy's prefix.

const TOP_K = 5;
const BUSY_RETRIES = 30;

/** The response, or else an error with the server's reason and `status`. */
export async function send(method, path, body) {
  const isJson = body && !(body instanceof FormData || body instanceof Blob);
  const request = isJson
    ? { body: JSON.stringify(body), headers: { "Content-Type": "application/json" } }
    : { body };
  const response = await fetch(path, { method, ...request }).catch(() => {
    throw new Error("The server does not answer. Is mmref still running?");
  });
  if (response.ok) return response;
  const { status } = response;
  const { detail } = await response.json().catch(() => ({}));
  throw Object.assign(new Error(detail ?? `The server gave status ${status}.`), { status });
}

export const call = async (...request) => (await send(...request)).json();

export const pause = (seconds) => new Promise((resume) => setTimeout(resume, 1000 * seconds));

/** Whether the server will never take this request, however often it is sent. */
export const isRefusal = (error) => [413, 422].includes(error.status);

/** A call to the model, which waits while its queue is full. */
export async function queue(path, body) {
  for (let retries = BUSY_RETRIES; ; retries--) {
    try {
      return await call("POST", path, body);
    } catch (error) {
      if (error.status !== 503 || !retries) throw error;
      await pause(1);
    }
  }
}

/** The answer, with `candidates`: its objects, then the runners-up. */
export async function ground(photoId, { text, masks, findAll, heat }) {
  const options = { top_k: TOP_K, min_score: 0, heat, masks, find_all: findAll };
  const [answer] = await queue("ground", { photo_id: photoId, text, ...options });
  const meant = new Set(answer.objects.map(({ box }) => String(box)));
  const guesses = [answer, ...answer.others].filter(({ box }) => box && !meant.has(String(box)));
  const candidates = [...answer.objects, ...guesses].map(({ box, score, mask }) => ({
    box,
    score,
    mask: mask ? JSON.stringify(mask) : "",
  }));
  return { ...answer, candidates, count: answer.objects.length };
}

export async function outlines(photoId, boxes) {
  const masks = await queue("outlines", { photo_id: photoId, boxes });
  return masks.map((mask) => JSON.stringify(mask));
}

export const readTable = (file, name) =>
  call("POST", `table?${new URLSearchParams({ name })}`, file);

/** Each of `photos` is {name, file, labels}. */
export async function zip(photos) {
  const form = new FormData();
  const corrections = photos.flatMap(({ name, file, labels }, photo) => {
    form.append("photo", file, name);
    return labels.map(({ text, objects }) => ({ photo, text, objects }));
  });
  form.append("corrections", new Blob([JSON.stringify(corrections)]));
  return (await send("POST", "corrections", form)).blob();
}
