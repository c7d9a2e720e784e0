// A key activates the control whose data-key names it. j and k move through the links marked data-row.
addEventListener("keydown", (event) => {
  const typing = event.target.closest("textarea, select, input:not([type=radio], [type=checkbox])");
  if (typing || event.ctrlKey || event.metaKey || event.altKey) return;
  const control = [...document.querySelectorAll("[data-key]")].find((one) => one.dataset.key === event.key);
  if (control && !event.repeat) {
    event.preventDefault();
    control.focus();
    control.click();
  } else if (!control && (event.key === "j" || event.key === "k")) {
    const rows = [...document.querySelectorAll("[data-row]")];
    rows[rows.indexOf(document.activeElement) + (event.key === "j" ? 1 : -1)]?.focus();
  }
});
