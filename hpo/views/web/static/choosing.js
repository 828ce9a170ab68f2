// Lets the list of studies compare two. The reader's choice outlasts an update of the page.

let chosenStudies = [];

function noteChosenStudies() {
  const boxes = document.querySelectorAll("[name=study]:checked");
  chosenStudies = [...boxes].map((box) => box.value);
  document.getElementById("compare")?.toggleAttribute("disabled", boxes.length !== 2);
}

document.addEventListener("change", noteChosenStudies);
window.addEventListener("pageshow", noteChosenStudies);
document.addEventListener("page-updated", () => {
  for (const box of document.querySelectorAll("[name=study]")) {
    box.checked = chosenStudies.includes(box.value);
  }
  noteChosenStudies();
});
