// The server renders everything. This keeps the parts marked `data-live` fresh, and works the buttons.

const trouble = document.getElementById("trouble");

function complain(text) {
  trouble.textContent = text;
  trouble.hidden = !text;
}

// Replacing a part would drop a selection, or move a link from under the keyboard or the pointer.
function isInUse(part) {
  const selection = getSelection();
  const isSelected = !selection.isCollapsed && part.contains(selection.anchorNode);
  return isSelected || part.querySelector(":focus-visible, a:active, button:active, .messages a:hover") !== null;
}

function replace(part, fresh) {
  const isHeld = isInUse(part);
  if (isHeld) part.classList.add("held");
  if (!fresh || isHeld || part.isEqualNode(fresh)) return;
  const offsets = [...part.querySelectorAll(".scroll")].map((each) => each.scrollLeft);
  part.replaceWith(fresh);
  fresh.querySelectorAll(".scroll").forEach((each, index) => (each.scrollLeft = offsets[index] ?? 0));
}

async function refresh() {
  try {
    const reply = await fetch(location.href, { signal: AbortSignal.timeout(15000) });
    if (reply.status === 401) return location.reload();
    const page = new DOMParser().parseFromString(await reply.text(), "text/html");
    if (!reply.ok) return markStale(page.querySelector(".empty p")?.textContent);
    for (const part of document.querySelectorAll("[data-live], #outage")) {
      replace(part, page.getElementById(part.id));
    }
    withholdSensitiveRows();
    if (document.body.classList.contains("stale")) complain("");
    document.body.classList.remove("stale");
  } catch {
    markStale();
  }
}

function markStale(cause = "Belfry is not answering.") {
  document.body.classList.add("stale");
  complain(`${cause} This page is out of date. Still trying.`);
}

async function keepFresh() {
  for (let parts; (parts = [...document.querySelectorAll("[data-live]")]).length; ) {
    await new Promise((resume) => setTimeout(resume, Math.min(...parts.map((part) => part.dataset.live))));
    if (!document.hidden) await refresh();
  }
}

async function ask(path, options, refusals = {}) {
  try {
    const reply = await fetch(path, options);
    complain(reply.ok ? "" : (refusals[reply.status] ?? (await reply.json()).detail));
    return reply.ok;
  } catch {
    complain("Belfry is not answering.");
    return false;
  }
}

document.addEventListener("click", async ({ target }) => {
  const button = target.closest("[data-post]");
  if (!button || button.ariaBusy) return;
  const { post, then } = button.dataset;
  button.ariaBusy = then ? "true" : null;
  const isDone = await ask(post, { method: "POST", headers: { "X-Belfry-Dashboard": "1" } });
  button.ariaBusy = null;
  if (isDone && then) location.assign(then);
  else if (isDone) await refresh();
});

// The sandbox shows a row's text only if its template is known not to be sensitive.
function withholdSensitiveRows() {
  const inbox = document.querySelector("belfry-inbox[data-user]");
  if (!inbox) return;
  const shown = JSON.parse(document.getElementById("window").dataset.templates);
  const withheld = { title: null, url: null, rendered_text: "Not shown, because its template is sensitive." };
  inbox.format = (row) => ({ image: null, ...(shown.includes(row.template_id) ? {} : withheld) });
  inbox.user = inbox.dataset.user;
}

document.getElementById("sign-in")?.addEventListener("submit", async (event) => {
  event.preventDefault();
  // A header is made of bytes, and the server reads them as UTF-8.
  const key = String.fromCharCode(...new TextEncoder().encode(document.getElementById("key").value.trim()));
  const options = { method: "POST", headers: { Authorization: `Bearer ${key}` } };
  const refusals = { 401: "That key is not known.", 403: "That key does not have the read scope." };
  if (await ask("/dashboard/session", options, refusals)) location.reload();
});

document.getElementById("sign-out")?.addEventListener("click", async () => {
  if (await ask("/dashboard/session", { method: "DELETE" })) location.assign("/");
});

withholdSensitiveRows();
keepFresh();
