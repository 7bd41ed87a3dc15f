// Calls to the server. Addresses are relative, so that the page works under a proxy's prefix.

const TOP_K = 5;
const BUSY_RETRIES = 30;

async function post(path, body) {
  const isJson = !(body instanceof FormData);
  const request = isJson
    ? { body: JSON.stringify(body), headers: { "Content-Type": "application/json" } }
    : { body };
  for (let retries = BUSY_RETRIES; ; retries--) {
    const response = await fetch(path, { method: "POST", ...request }).catch(() => {
      throw new Error("The server does not answer. Is mmref serve still running?");
    });
    if (response.ok) return response;
    const { status, headers } = response;
    const { detail } = await response.json().catch(() => ({}));
    if (status !== 503 || !retries) {
      throw Object.assign(new Error(detail ?? `The server gave status ${status}.`), { status });
    }
    const seconds = Number(headers.get("Retry-After")) || 1;
    await new Promise((resume) => setTimeout(resume, 1000 * seconds));
  }
}

export async function health() {
  return (await fetch("health")).json();
}

export async function sample(address) {
  return new File([await (await fetch(address)).blob()], address.split("/").at(-1));
}

/** Have the server encode `photo`. Gives its id and size, and a preview that any browser shows. */
export async function upload(photo) {
  const form = new FormData();
  form.append("photo", photo.file, photo.name);
  form.append("preview", !photo.preview);
  const { photo_id: id, ...rest } = await (await post("photos", form)).json();
  return { id, ...rest };
}

/**
 * The answer to `text`, with `candidates`: its objects, then the runners-up. If the thing is not
 * there, `box` is null and the best guess comes first. A forgotten photo is sent again.
 */
export async function ground(photo, text) {
  const question = { photo_id: photo.id, text, top_k: TOP_K, min_score: 0, heat: true };
  const response = await post("ground", question).catch(async (error) => {
    if (error.status !== 404) throw error;
    await upload(photo);
    return post("ground", question);
  });
  const [answer] = await response.json();
  const meant = new Set(answer.objects.map(({ box }) => String(box)));
  const guesses = [answer, ...answer.others].filter(({ box }) => box && !meant.has(String(box)));
  const candidates = [...answer.objects, ...guesses];
  return { ...answer, box: answer.objects[0]?.box ?? null, candidates };
}

export async function zip(photos) {
  const form = new FormData();
  const corrections = photos.flatMap((photo, index) => {
    form.append("photo", photo.file, photo.name);
    return Array.from(photo.corrections, ([text, box]) => ({ photo: index, text, box }));
  });
  form.append("corrections", new Blob([JSON.stringify(corrections)]));
  return (await post("corrections", form)).blob();
}
