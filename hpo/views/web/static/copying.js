// The buttons that copy a text, or save it as a file.

const TOAST_MILLISECONDS = 4000;
let toastTimer;

document.addEventListener("click", ({ target }) => {
  const { copy, save, file, trial } = target.dataset;
  if (copy) {
    copyText(JSON.parse(copy));
  } else if (trial) {
    copyText(`${target.closest("table").dataset.export} ${trial}`);
  } else if (save) {
    saveText(JSON.parse(save), file);
  }
});

// Copies a text and says so. Where the browser refuses, it offers the text to copy by hand.
async function copyText(text) {
  try {
    await writeToClipboard(text);
  } catch {
    const dialog = document.getElementById("copy-failed");
    const field = dialog.querySelector("textarea");
    field.value = text;
    dialog.showModal();
    field.select();
    return;
  }
  showToast(text.includes("\n") ? "Copied." : `Copied: ${text}`);
}

async function writeToClipboard(text) {
  if (isSecureContext) {
    return navigator.clipboard.writeText(text);
  }
  // A dashboard on another machine is served over plain HTTP, where only the older call exists.
  const supplyText = (event) => {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
  };
  document.addEventListener("copy", supplyText);
  const wasCopied = document.execCommand("copy");
  document.removeEventListener("copy", supplyText);
  if (!wasCopied) {
    throw new Error("The browser refused to copy.");
  }
}

function saveText(text, fileName) {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([text], { type: "application/octet-stream" }));
  link.download = fileName;
  link.click();
}

function showToast(text) {
  const toast = document.getElementById("toast");
  toast.textContent = text;
  toast.hidden = false;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (toast.hidden = true), TOAST_MILLISECONDS);
}
