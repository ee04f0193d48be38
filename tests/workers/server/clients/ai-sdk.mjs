// Drives the conversation of test_npm_clients.py with the chat class that `useChat` wraps.
import assert from "node:assert/strict";
import {
  AbstractChat,
  DefaultChatTransport,
  lastAssistantMessageIsCompleteWithApprovalResponses as hasDecisions,
  lastAssistantMessageIsCompleteWithToolCalls as hasResults,
  validateUIMessages,
} from "ai";

const api = `${process.argv[2]}/api/ai-sdk/a`;
const waiters = new Set();
const changed = () => waiters.forEach((check) => check());
const until = (condition) =>
  new Promise((resolve) => {
    const check = () => condition() && waiters.delete(check) && resolve();
    waiters.add(check);
    check();
  });

class State {
  status = "ready";
  constructor(messages) {
    this.messages = messages;
  }
  snapshot = (thing) => structuredClone(thing);
  pushMessage = (message) => this.replaceMessage(this.messages.length, message);
  popMessage = () => this.messages.pop();
  replaceMessage(index, message) {
    this.messages = this.messages.toSpliced(index, 1, this.snapshot(message));
    changed();
  }
}

const handed = [];
let state;
const open = (messages) =>
  new (class extends AbstractChat {})({
    id: "s",
    state: new State(messages),
    transport: new DefaultChatTransport({ api }),
    sendAutomaticallyWhen: (chat) => hasResults(chat) || hasDecisions(chat),
    onData: (part) => part.type === "data-state" && (state = part.data),
    onToolCall({ toolCall: { toolName: tool, toolCallId } }) {
      handed.push(tool);
      if (tool === "ask_amount") void chat.addToolOutput({ tool, toolCallId, output: 42 });
    },
    onFinish: () => setImmediate(changed),
    onError: (error) => assert.match(error.message, /^provider_/),
  });

async function load() {
  const { messages } = await (await fetch(`${api}/s/messages`)).json();
  await validateUIMessages({ messages });
  return messages;
}
const shown = (message) =>
  message.parts
    .filter((part) => part.type !== "step-start" && !part.providerMetadata?.helix?.retracted)
    .map((part) => part.text ?? `${part.type} ${part.state}`);
const settled = (status) =>
  until(() => chat.status === "ready" && chat.lastMessage.metadata?.status === status);
const request = () => chat.lastMessage.parts.find((part) => part.state === "approval-requested");
async function decide(decision) {
  await until(() => chat.status === "ready" && request());
  assert.deepEqual(shown((await load()).at(-1)), shown(chat.lastMessage));
  await chat.addToolApprovalResponse({ id: request().approval.id, ...decision });
  await settled("completed");
}

let chat = open([]);
await chat.resumeStream(); // There is nothing yet, which is no error.

// A client tool, then an approval.
await chat.sendMessage({ text: "Refund me" });
await decide({ approved: true });
assert.deepEqual(shown(chat.lastMessage), [
  "Hmm.",
  "tool-ask_amount output-available",
  "tool-refund output-available",
  "Done.",
]);
assert.deepEqual([handed, state], [["ask_amount", "refund"], { refunded: 42 }]);

// The page is closed mid-answer, and a new one loads the history and joins.
void chat.sendMessage({ text: "A story" });
await until(() => shown(chat.lastMessage)[0] === "Once upon ");
await chat.stop();
chat = open(await load());
const resumed = chat.resumeStream();
await until(() => shown(chat.lastMessage)[0] === "Once upon ");
console.log("release");
await resumed;
await chat.resumeStream(); // Again, now that it is over.
const tail = () => chat.messages.slice(2).map(shown);
assert.deepEqual(tail(), [["A story"], ["Once upon a time."]]);

// An edit, then a regenerate.
await chat.sendMessage({ text: "A poem", messageId: chat.messages[2].id });
assert.deepEqual(tail(), [["A poem"], ["Roses."]]);
await chat.regenerate();
assert.deepEqual(tail(), [["A poem"], ["Violets."]]);
const outline = (messages) => messages.map((message) => [message.id, shown(message)]);
assert.deepEqual(outline(await load()), outline(chat.messages));

// A child's call is denied, and the reply after it breaks off and is written again.
await chat.sendMessage({ text: "Delegate" });
await decide({ approved: false, reason: "No" });
assert.deepEqual(shown(chat.lastMessage), [
  "tool-subagent__clerk output-available",
  "tool-refund output-denied",
  "It was denied.",
]);

await chat.sendMessage({ text: "Fail" });
assert.equal(chat.status, "error");
