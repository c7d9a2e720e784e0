const form = document.getElementById("label");

// A second key before the next call shows would relabel this one.
let sent = false;
addEventListener("pageshow", () => (sent = false));
form?.addEventListener("submit", (event) => {
  if (sent) event.preventDefault();
  sent = true;
});

// Leaving a field gives the keys back to the buttons.
form?.addEventListener("keydown", (event) => {
  const leaves = event.key === "Escape" || (event.key === "Enter" && event.target.name === "note");
  if (leaves && !event.isComposing) {
    event.preventDefault();
    event.target.blur();
  }
});
