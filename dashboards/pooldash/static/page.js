// Comforts that every page can do without: parts that arrive late, menus that close, and a key for the filter.

// The server compares one commit at a time, so ask for one at a time, and only for what is in sight.
let queue = Promise.resolve();
const watcher = new IntersectionObserver((entries) => {
  for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
    watcher.unobserve(target);
    queue = queue.then(() => load(target));
  }
});

async function load(placeholder) {
  const link = placeholder.querySelector("a");
  const text = link.textContent;
  link.textContent = "working it out…";
  try {
    const reply = await fetch(placeholder.dataset.load);
    if (reply.ok) placeholder.outerHTML = await reply.text();
  } catch {
    // The link still leads there.
  }
  link.textContent = text;
}

document.querySelectorAll("[data-load]").forEach((placeholder) => watcher.observe(placeholder));

const openMenu = () => document.querySelector(".menu[open]");

for (const kind of ["click", "focusin"]) {
  document.addEventListener(kind, ({ target }) => {
    if (openMenu()?.contains(target) === false) openMenu().open = false;
  });
}

document.addEventListener("keydown", (event) => {
  const filter = document.querySelector("[type=search]");
  if (event.key === "Escape" && openMenu()) {
    openMenu().querySelector("summary").focus();
    openMenu().open = false;
  } else if (event.key === "/" && filter && !event.target.matches("input, textarea")) {
    event.preventDefault();
    filter.focus();
  }
});
