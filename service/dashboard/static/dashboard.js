// The server renders every page. This script adds uploads with a progress bar, and live updates.

const MIN_REFRESH_MILLISECONDS = 700;

const select = (selector, within = document) => within.querySelector(selector);
const liveParts = () => [...document.querySelectorAll("[data-live]")];
const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** Upload a file that is chosen or dropped, and ask about it if it can be read in two ways. */
function setUpUpload(form) {
  const picker = select("[type=file]", form);
  const progressBox = select("#upload-progress");
  const errorBox = select("#upload-error");
  const status = select("[role=status]", progressBox);
  const bar = select("progress", progressBox);
  let file, request;

  function showError({ code, detail }) {
    const isQuestion = code?.startsWith("ambiguous");
    select("strong", errorBox).textContent = isQuestion
      ? `${file.name} can be read in two ways`
      : `${file.name} was not stored`;
    select("p", errorBox).textContent = detail;
    for (const answers of errorBox.querySelectorAll("[data-answers]")) {
      answers.hidden = answers.dataset.answers !== code;
    }
    errorBox.className = `callout ${isQuestion ? "warning" : "error"}`;
    errorBox.hidden = false;
    errorBox.focus();
  }

  function send() {
    if (!file) return picker.click();
    request?.abort();
    // The server would refuse it by closing the connection, and the browser would hide the reason.
    if (file.size > form.dataset.limit) return showError({ detail: "It is past the size limit." });
    const options = [...new FormData(form)].filter(([, value]) => value);
    request = new XMLHttpRequest(); // `fetch` does not report an upload's progress
    request.open("POST", `/datasets?${new URLSearchParams([["name", file.name], ...options])}`);
    request.responseType = "json";
    request.upload.onprogress = ({ loaded, total }) => (bar.value = loaded / (total || 1));
    request.upload.onload = () => {
      status.textContent = `Reading ${file.name}…`;
      bar.removeAttribute("value");
    };
    request.onloadend = () => (progressBox.hidden = true);
    request.onerror = () => showError({ detail: "The file or the server could not be reached." });
    request.onload = () => {
      if (request.status === 201) location.assign(`/ui/datasets/${request.response.id}`);
      else if (request.status === 401) location.reload();
      else showError(request.response ?? { detail: `The server answered ${request.status}.` });
    };
    errorBox.hidden = true;
    progressBox.hidden = false;
    bar.value = 0;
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
  select("button", progressBox).onclick = () => request.abort();
  form.onsubmit = (event) => {
    event.preventDefault();
    send();
  };
  errorBox.onclick = ({ target }) => {
    const field = form.elements[target.dataset.option];
    if (!field) return;
    field.value = target.value;
    field.dataset.answered = target.value;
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

/** Fetch and parse a page. Gives null, and shows a warning, while the server is unreachable. */
async function fetchPage(address, options) {
  const response = await fetch(address, options).catch(() => null);
  const isAnswered = response !== null && response.status < 500;
  const text = isAnswered ? await response.text().catch(() => null) : null;
  select("#offline").hidden = Boolean(text);
  if (response?.redirected) location.reload(); // the session has ended
  return text ? new DOMParser().parseFromString(text, "text/html") : null;
}

/** Copy the parts marked `data-live` from a newer page, each once its images have loaded. */
async function update(page) {
  const parts = liveParts().map(async (part) => {
    const fresh = page.getElementById(part.id);
    if (!fresh || fresh.innerHTML === part.innerHTML) return;
    const copy = document.importNode(fresh, true);
    await Promise.allSettled([...copy.querySelectorAll("img")].map((image) => image.decode()));
    const focused = document.activeElement.id;
    const scrolled = select(".scroll", part)?.scrollLeft;
    part.replaceChildren(...copy.childNodes);
    document.getElementById(focused)?.focus({ preventScroll: true });
    select(".scroll", part)?.scrollTo({ left: scrolled });
  });
  await Promise.all(parts);
}

/** Keep the page up to date until its job or search ends. `source` is a stream's URL, or "poll". */
async function follow(source) {
  let events, changed;
  // A browser opens at most six connections to a host, so a hidden page closes its stream.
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
  let pause = MIN_REFRESH_MILLISECONDS;
  while (true) {
    await sleep(pause);
    const isUpToDate = events?.readyState === EventSource.OPEN && !changed;
    if (document.hidden || isUpToDate) continue;
    changed = false;
    const started = performance.now();
    const page = await fetchPage(location.href);
    if (!page) continue;
    const hasEnded = !select("[data-follow]", page);
    const hasNewLayout = liveParts().some((part) => !page.getElementById(part.id));
    // Reloading a list would clear the boxes that have been ticked in it.
    if ((hasEnded || hasNewLayout) && !select(".tick :checked")) return location.reload();
    await update(page);
    if (hasEnded) return;
    // Plots take processor time from training, so a slow refresh is followed by a longer pause.
    pause = Math.max(MIN_REFRESH_MILLISECONDS, 3 * (performance.now() - started));
  }
}

/** Submit the predict form, and show its answer without reloading the page. */
async function submitInPlace(event) {
  event.preventDefault();
  const form = event.target;
  const answer = select("#answer");
  answer.ariaBusy = "true";
  const body = new URLSearchParams(new FormData(form));
  const page = await fetchPage(form.action, { method: "POST", body });
  answer.ariaBusy = "false";
  // An ordinary submission shows what went wrong.
  if (!page?.getElementById("answer")) return form.submit();
  await update(page);
  answer.scrollIntoView({ block: "nearest" });
}

async function copyToClipboard({ target: button }) {
  const text = document.getElementById(button.dataset.copy);
  try {
    await navigator.clipboard.writeText(text.textContent);
    button.textContent = "Copied";
  } catch {
    // Browsers offer the clipboard API only over HTTPS or on loopback.
    getSelection().selectAllChildren(text);
    button.textContent = document.execCommand("copy") ? "Copied" : "Selected";
  }
  await sleep(1500);
  button.textContent = "Copy";
}

/** Replace a plot that failed to load with the server's reason. */
async function explainMissingPlot(image) {
  const figure = image.closest?.(".plot");
  if (!figure) return;
  const problem = await fetch(image.src).then((response) => response.json()).catch(() => null);
  figure.classList.add("waiting");
  figure.textContent = `${image.alt}: not drawn. ${problem?.detail ?? "Reload to try again."}`;
}

if (select("#upload")) setUpUpload(select("#upload"));
if (select("[data-follow]")) follow(select("[data-follow]").dataset.follow);
select("[data-in-place]")?.addEventListener("submit", submitInPlace);
select("[data-copy]")?.addEventListener("click", copyToClipboard);
document.addEventListener("error", ({ target }) => explainMissingPlot(target), true);
for (const image of document.images) {
  if (image.complete && !image.naturalWidth) explainMissingPlot(image);
}
