// Rows with the same data-key come from one line of the source.
function mark(name, row) {
  for (const each of document.querySelectorAll("." + name)) each.classList.remove(name);
  if (!row) return;
  for (const each of document.querySelectorAll(`[data-key="${row.dataset.key}"]`)) each.classList.add(name);
}

function choose(row) {
  mark("chosen", row);
  for (const pane of document.querySelectorAll("main .pane")) {
    const first = pane.querySelector(".chosen");
    if (first && !pane.contains(row)) pane.scrollTop = first.offsetTop - pane.clientHeight / 3;
  }
}

const main = document.querySelector("main");
main.addEventListener("mouseover", (event) => mark("hovered", event.target.closest("[data-key]")));
main.addEventListener("mouseleave", () => mark("hovered", null));
main.addEventListener("click", (event) => choose(event.target.closest("[data-key]")));
document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") choose(null);
  if (event.key === "Enter" && event.target.matches("[data-key]")) choose(event.target);
});
