// Shows a problem's report, with a button that copies each of its commands.

import { element } from "./text.js";

/** Messages put each command on an indented line of its own. */
const COMMAND = /^\s+((?:tailrace|kafka-\w+\.sh|EXEC|DECLARE|GRANT|USE|ALTER) .*)$/;
/** These lines show what has happened, and are nothing to run. */
const QUOTED = /^\s+Source statement:$/;

const indentOf = (line) => line.length - line.trimStart().length;

export function report(text) {
  const parts = [];
  let quotedBelow = Infinity;
  for (const line of (text ?? "").split("\n")) {
    if (indentOf(line) <= quotedBelow) quotedBelow = QUOTED.test(line) ? indentOf(line) : Infinity;
    const command = indentOf(line) <= quotedBelow && COMMAND.exec(line)?.[1];
    if (command) parts.push({ command });
    else if (parts.at(-1)?.lines) parts.at(-1).lines.push(line);
    else parts.push({ lines: [line] });
  }
  return parts.map(({ command, lines }) => (lines ? element("pre", {}, lines.join("\n"))
    : element("div", { class: "command" }, element("pre", {}, command), element("button", { "aria-label": `Copy ${command}` }, "Copy"))));
}

/** Handles a click anywhere among the reports, and says in `notice` what it has done. */
export async function copy({ target }, notice) {
  const command = target.closest(".command button")?.previousElementSibling;
  if (!command) return;
  getSelection().selectAllChildren(command);
  // The clipboard's API exists only under HTTPS or on localhost.
  const isCopied = await (navigator.clipboard?.writeText(command.textContent).then(() => true, () => false) ?? false)
    || document.execCommand("copy");
  notice.textContent = isCopied ? "Copied" : "The command is selected. Copy it with your keyboard";
  setTimeout(() => (notice.textContent = ""), 3000);
}
