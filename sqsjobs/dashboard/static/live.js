// Keeps a live page up to date. Everything else works without this file.
const EVERY = 5000;
const pulse = document.getElementById("pulse");

const isInUse = () =>
  !getSelection().isCollapsed ||
  document.querySelector(":popover-open, main :focus-visible, main :active");

async function refresh() {
  if (!document.hidden && !isInUse()) {
    const html = await fetch(location.href).then((reply) => reply.text()).catch(() => "");
    const fresh = new DOMParser().parseFromString(html, "text/html");
    const arrived = Boolean(fresh.getElementById("pulse")); // not an error, or a login page
    if (arrived && !isInUse()) document.querySelector("main").replaceWith(fresh.querySelector("main"));
    pulse.textContent = arrived ? "Live" : "Out of date";
    pulse.classList.toggle("stale", !arrived);
  }
  setTimeout(refresh, EVERY);
}

if (pulse) setTimeout(refresh, EVERY);

// A scan or a large retry takes a while.
addEventListener("submit", (event) => event.submitter?.setAttribute("aria-busy", "true"));
