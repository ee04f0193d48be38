// The view that starts a session.

import { freshKey, get, post, sessionLink } from "./api.js";
import { fill, h, redraw } from "./dom.js";
import { poll } from "./polling.js";
import { attempt, empty, messageBox, problem } from "./widgets.js";

export function startView({ about, signal }) {
  let key = freshKey();
  const [notice, agent] = [h("div.contents"), h("select", { "aria-label": "Agent", required: true })];
  const box = messageBox("Message", "What should the agent do?");
  const onsubmit = attempt(async () => {
    if (!box.value.trim()) return;
    const body = { agent: agent.value, message: box.value, session_id: key, idempotency_key: key };
    location.hash = sessionLink((await post("sessions", body)).session_id);
  });
  const form = h("form.composer", { onsubmit, oninput: () => (key = freshKey()) }, box,
    h("div.actions", {}, agent, h("span.grow"), h("button.primary", {}, "Start")));

  let listed = null;
  function offer({ agents }) {
    form.hidden = !agents.length;
    redraw(notice, agents.length, (any) =>
      !any && empty("No worker serves this app yet", "Start one with helix dev or helix worker. Its agents appear here."));
    if (listed === JSON.stringify(agents)) return;
    listed = JSON.stringify(agents);
    const chosen = agent.value;
    fill(agent, agents.map((name) => h("option", { value: name, selected: name === chosen }, name)));
  }
  offer(about);
  poll(async () => offer(await get("about", {}, signal)), (error) => fill(notice, problem(error)), signal);
  return h("div.page.start", {}, h("div.column.stack", {},
    h("h1", {}, "New session"), h("p.muted", {}, "A run carries on if you close this page."), notice, form));
}
