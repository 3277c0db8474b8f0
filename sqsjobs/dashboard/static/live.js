// Keeps a live page up to date. Everything else works without this file.
const REFRESH_EVERY_MS = 5000;
const liveStatus = document.getElementById("live-status");

const isInUse = () =>
  !getSelection().isCollapsed ||
  document.querySelector(":popover-open, main :focus-visible, main :active");

async function refresh() {
  if (!document.hidden && !isInUse()) {
    const html = await fetch(location.href).then((reply) => reply.text()).catch(() => "");
    const fresh = new DOMParser().parseFromString(html, "text/html");
    // An error page or a login page lacks this element, and must not replace the content.
    const arrived = Boolean(fresh.getElementById("live-status"));
    if (arrived && !isInUse()) document.querySelector("main").replaceWith(fresh.querySelector("main"));
    liveStatus.textContent = arrived ? "Live" : "Out of date";
    liveStatus.classList.toggle("stale", !arrived);
  }
  setTimeout(refresh, REFRESH_EVERY_MS);
}

if (liveStatus) setTimeout(refresh, REFRESH_EVERY_MS);

// A scan or a large retry takes a while, so show that the button was pressed.
addEventListener("submit", (event) => event.submitter?.setAttribute("aria-busy", "true"));
