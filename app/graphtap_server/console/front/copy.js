// Buttons that copy the element named in their `data-copies`.
import { byId } from "../common/dom.js";

for (const button of document.querySelectorAll("[data-copies]")) {
  button.onclick = async () => {
    const source = byId(button.dataset.copies);
    getSelection().selectAllChildren(source); // Plain HTTP off loopback has no clipboard.
    await navigator.clipboard?.writeText(source.textContent);
  };
}
