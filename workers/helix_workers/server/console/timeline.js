// A session's checkpoints, what can be done from each, and how its files changed.

import { get } from "./api.js";
import { h } from "./dom.js";
import { count, moment, words } from "./format.js";
import { badge, button, empty, modal } from "./widgets.js";

const KINDS = {
  created: "Session created",
  step: "Step",
  suspension: "Waiting for an answer",
  stop: "Stopped",
  turn_end: "Turn ended",
  forced_end: "Forced to end",
  undo: "Before a rewind",
  manual: "Saved",
};

export function timeline({ path, marks, isBusy, actions, newest }) {
  if (!marks.length) return empty("No checkpoints", "Each finished step writes one.");
  const live = marks.filter((mark) => !mark.rolled_back);
  const hasFiles = marks.some((mark) => mark.has_files);
  return newest(marks, (mark) => {
    const previous = live[live.indexOf(mark) - 1];
    const goBack = (label, route, body) =>
      Object.assign(button(label, () => actions.act(route, body), ".quiet.own"), { disabled: isBusy });
    return h(`li.mark${mark.rolled_back ? ".undone" : ""}`, {},
      h("div.line", {}, h("strong", {}, KINDS[mark.kind] ?? words(mark.kind)), mark.rolled_back && badge("rolled_back")),
      h("small.muted", {}, `${count(mark.message_count, "message")} · ${moment(mark.created_at)}`),
      h("div.tools", {},
        goBack(mark.rolled_back ? "Restore" : "Rewind", "rewind", { checkpoint_id: mark.id }),
        mark.message_count > 0 && goBack("Rerun", "resume", { from_checkpoint: mark.id }),
        button("Branch", () => actions.branch({ checkpoint_id: mark.id }), ".quiet"),
        hasFiles && button("Files", () => showFiles(path, previous, mark), ".quiet")));
  });
}

async function showFiles(path, previous, mark) {
  const between = (from, to) => get(`${path}/diff`, { from_checkpoint_id: from.id, to_checkpoint_id: to?.id });
  const [before, since] = await Promise.all([previous && between(previous, mark), between(mark)]);
  const section = (title, changes) =>
    [h("h4", {}, title), changes.length ? changes.map(fileChange) : h("p.muted", {}, "No file changed.")];
  const dialog = modal("File changes",
    before && section("From the checkpoint before to this one", before),
    section("From this checkpoint to now", since),
    h("div.actions", {}, button("Close", () => dialog.close())));
  dialog.classList.add("large");
}

function fileChange({ path, kind, diff }) {
  const line = (text) => h("span", { "data-sign": text[0] }, `${text}\n`);
  return h("details.call", { open: true },
    h("summary", {}, h("code.grow", {}, path), badge(kind)),
    diff ? h("pre.diff", {}, diff.replace(/^--- .*\n\+\+\+ .*\n|\n$/g, "").split("\n").map(line)) : h("p.muted", {}, "There is no text to compare."));
}
