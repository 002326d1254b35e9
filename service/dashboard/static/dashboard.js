// The server renders everything. This uploads with progress, and keeps a page's parts fresh.

const LEAST_PAUSE = 700;
const one = (selector, within = document) => within.querySelector(selector);
const liveParts = () => [...document.querySelectorAll("[data-live]")];
const sleep = (milliseconds) => new Promise((wake) => setTimeout(wake, milliseconds));

function setUpUpload(form) {
  const picker = one("[type=file]", form);
  const [sending, refusal] = [one("#sending"), one("#refusal")];
  const [status, bar] = [one("[role=status]", sending), one("progress", sending)];
  let file, request;

  function refuse({ code, detail }) {
    const isQuestion = code?.startsWith("ambiguous");
    one("strong", refusal).textContent = isQuestion
      ? `${file.name} can be read in two ways`
      : `${file.name} was not stored`;
    one("p", refusal).textContent = detail;
    for (const answers of refusal.querySelectorAll("[data-answers]")) {
      answers.hidden = answers.dataset.answers !== code;
    }
    refusal.className = `notice ${isQuestion ? "warning" : "error"}`;
    refusal.hidden = false;
    refusal.focus();
  }

  function send() {
    if (!file) return picker.click();
    request?.abort();
    // The server would close the connection, and the browser would not show its answer.
    if (file.size > form.dataset.limit) return refuse({ detail: "It is past the size limit." });
    const options = [...new FormData(form)].filter(([, value]) => value);
    request = new XMLHttpRequest(); // `fetch` does not report an upload's progress
    request.open("POST", `/datasets?${new URLSearchParams([["name", file.name], ...options])}`);
    request.responseType = "json";
    request.upload.onprogress = ({ loaded, total }) => (bar.value = loaded / (total || 1));
    request.upload.onload = () => {
      status.textContent = `Reading ${file.name}…`;
      bar.removeAttribute("value");
    };
    request.onloadend = () => (sending.hidden = true);
    request.onerror = () => refuse({ detail: "The file or the server could not be reached." });
    request.onload = () => {
      if (request.status === 201) location.assign(`/ui/datasets/${request.response.id}`);
      else if (request.status === 401) location.reload();
      else refuse(request.response ?? { detail: `The server answered ${request.status}.` });
    };
    [refusal.hidden, sending.hidden, bar.value] = [true, false, 0];
    status.textContent = `Uploading ${file.name}…`;
    request.send(file);
  }

  function choose(chosen) {
    // An answer about one file says nothing about the next.
    for (const field of form.querySelectorAll("[data-answered]")) {
      field.value = "";
      delete field.dataset.answered;
    }
    file = chosen;
    picker.value = "";
    send();
  }

  picker.onchange = () => picker.files[0] && choose(picker.files[0]);
  one("button", sending).onclick = () => request.abort();
  form.onsubmit = (event) => {
    event.preventDefault();
    send();
  };
  refusal.onclick = ({ target }) => {
    const field = form.elements[target.dataset.option];
    if (!field) return;
    field.value = field.dataset.answered = target.value;
    send();
  };
  for (const kind of ["dragover", "dragleave", "drop"]) {
    document.addEventListener(kind, (event) => {
      event.preventDefault();
      form.classList.toggle("over", kind === "dragover");
      if (kind === "drop" && event.dataTransfer.files[0]) choose(event.dataTransfer.files[0]);
    });
  }
}

/** The server's page, or null while the server is away. */
async function load(address, options) {
  const response = await fetch(address, options).catch(() => null);
  const text = response?.status < 500 && (await response.text().catch(() => null));
  one("#offline").hidden = Boolean(text);
  if (response?.redirected) location.reload(); // the session has ended
  return text ? new DOMParser().parseFromString(text, "text/html") : null;
}

/** Copy the parts marked `data-live` from a newer page, each once its pictures are ready. */
async function update(page) {
  const parts = liveParts().map(async (part) => {
    const fresh = page.getElementById(part.id);
    if (!fresh || fresh.innerHTML === part.innerHTML) return;
    const copy = document.importNode(fresh, true);
    await Promise.allSettled([...copy.querySelectorAll("img")].map((image) => image.decode()));
    const [focused, scrolled] = [document.activeElement.id, one(".scroll", part)?.scrollLeft];
    part.replaceChildren(...copy.childNodes);
    document.getElementById(focused)?.focus({ preventScroll: true });
    one(".scroll", part)?.scrollTo({ left: scrolled });
  });
  await Promise.all(parts);
}

async function follow(source) {
  let events, changed;
  // A browser has six connections to a host, so a hidden page lets go of its stream.
  function listen() {
    events?.close();
    if (source === "poll" || document.hidden) return;
    events = new EventSource(source);
    events.addEventListener("progress", () => (changed = true));
    events.addEventListener("error", () => (changed = true));
    events.addEventListener("end", () => {
      events.close();
      location.reload();
    });
  }
  document.addEventListener("visibilitychange", listen);
  listen();
  for (let pause = LEAST_PAUSE; ; ) {
    await sleep(pause);
    if (document.hidden || !(changed || events?.readyState !== EventSource.OPEN)) continue;
    changed = false;
    const started = performance.now();
    const page = await load(location.href);
    if (!page) continue;
    const hasEnded = !one("[data-follow]", page);
    const hasMoved = liveParts().some((part) => !page.getElementById(part.id));
    // Reloading a list would lose its ticks.
    if ((hasEnded || hasMoved) && !one(".tick :checked")) return location.reload();
    await update(page);
    if (hasEnded) return;
    // Drawing must leave the cores to training.
    pause = Math.max(LEAST_PAUSE, 3 * (performance.now() - started));
  }
}

async function submitInPlace(event) {
  event.preventDefault();
  const [form, answer] = [event.target, one("#answer")];
  answer.ariaBusy = "true";
  const body = new URLSearchParams(new FormData(form));
  const page = await load(form.action, { method: "POST", body });
  answer.ariaBusy = "false";
  // An ordinary submission shows what went wrong.
  if (!page?.getElementById("answer")) return form.submit();
  await update(page);
  answer.scrollIntoView({ block: "nearest" });
}

async function copy({ target: button }) {
  const text = document.getElementById(button.dataset.copy);
  try {
    await navigator.clipboard.writeText(text.textContent);
    button.textContent = "Copied";
  } catch {
    // Plain HTTP has no clipboard beyond loopback.
    getSelection().selectAllChildren(text);
    button.textContent = document.execCommand("copy") ? "Copied" : "Selected";
  }
  await sleep(1500);
  button.textContent = "Copy";
}

async function explainMissingPlot(image) {
  const figure = image.closest?.(".plot");
  if (!figure) return;
  const problem = await fetch(image.src).then((response) => response.json()).catch(() => null);
  figure.classList.add("waiting");
  figure.textContent = `${image.alt}: not drawn. ${problem?.detail ?? "Reload to try again."}`;
}

if (one("#upload")) setUpUpload(one("#upload"));
if (one("[data-follow]")) follow(one("[data-follow]").dataset.follow);
one("[data-in-place]")?.addEventListener("submit", submitInPlace);
one("[data-copy]")?.addEventListener("click", copy);
document.addEventListener("error", ({ target }) => explainMissingPlot(target), true);
for (const image of document.images) {
  if (image.complete && !image.naturalWidth) explainMissingPlot(image);
}
