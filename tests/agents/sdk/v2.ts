// Version 2: the response follows the prompt's insertion, and `state_update`s mark the turn's start and end.

import * as acp from "@agentclientprotocol/sdk/experimental/v2";
import { type ActiveSession, type Message, Sessions, listSessions } from "./sessions.ts";
import { type Editor, AGENT_INFO, PERMISSION_OPTIONS, insertPrompt, runTurn } from "./turn.ts";

type SendUpdate = (update: acp.SessionUpdate) => Promise<void>;

function createUpdateSender(client: acp.AgentContext, sessionId: string): SendUpdate {
  return (update) => client.notify("session/update", { sessionId, update });
}

function toMessageUpdate({ speaker, messageId, text }: Message): acp.SessionUpdate {
  const message = { messageId, content: [{ type: "text" as const, text }] };
  if (speaker === "user") return { sessionUpdate: "user_message", ...message };
  return { sessionUpdate: "agent_message", ...message };
}

function createEditor(client: acp.AgentContext, sessionId: string, signal: AbortSignal): Editor {
  const send = createUpdateSender(client, sessionId);
  const requestOptions = { cancellationSignal: signal, stopWaitingOnCancel: true };
  return {
    sendText: (messageId, text) =>
      send({ sessionUpdate: "agent_message_chunk", messageId, content: { type: "text", text } }),
    sendToolCall: (call) => send({ sessionUpdate: "tool_call_update", ...call, kind: "execute", status: "pending" }),
    sendToolStatus: (toolCallId, status) => send({ sessionUpdate: "tool_call_update", toolCallId, status }),
    async requestPermission(toolCall) {
      const subject = { type: "tool_call" as const, toolCall };
      const params = { sessionId, title: toolCall.title, subject, options: PERMISSION_OPTIONS };
      await send({ sessionUpdate: "state_update", state: "requires_action" });
      try {
        return (await client.request("session/request_permission", params, requestOptions)).outcome;
      } finally {
        if (!signal.aborted) await send({ sessionUpdate: "state_update", state: "running" });
      }
    },
  };
}

async function processPrompt(
  active: ActiveSession,
  prompt: Message,
  client: acp.AgentContext,
  signal: AbortSignal,
): Promise<void> {
  const { session } = active;
  const send = createUpdateSender(client, session.sessionId);
  await send(toMessageUpdate(prompt));
  await send({ sessionUpdate: "state_update", state: "running" });
  const idleFields = await runTurn(session, createEditor(client, session.sessionId, signal), signal).then(
    (stopReason) => ({ stopReason }) as acp.IdleStateUpdate,
    (error: unknown): acp.IdleStateUpdate => ({ stopReason: "error", error: { code: -32603, message: String(error) } }),
  );
  await send({ sessionUpdate: "state_update", state: "idle", ...idleFields });
}

export function createV2Agent() {
  const sessions = new Sessions();
  const closed = new AbortController();
  return acp
    .agent({ name: AGENT_INFO.name })
    .onConnect(({ signal }) => signal.addEventListener("abort", () => closed.abort()))
    .onRequest("initialize", () => ({ protocolVersion: 2, info: AGENT_INFO, capabilities: { session: {} } }))
    .onRequest("session/new", ({ params }) => sessions.create(params.cwd))
    .onRequest("session/list", ({ params }) => listSessions(params))
    .onRequest("session/close", ({ params }) => sessions.close(params.sessionId))
    .onRequest("session/resume", async ({ params: { sessionId, replayFrom }, client }) => {
      if (replayFrom && replayFrom.type !== "start") {
        throw acp.RequestError.invalidParams(undefined, "only a replay from the start is supported");
      }
      const active = sessions.restore(sessionId);
      const send = createUpdateSender(client, sessionId);
      if (replayFrom) {
        for (const message of active.session.messages) await send(toMessageUpdate(message));
        await send({ sessionUpdate: "replay_complete" });
      }
      if (active.runningTurn) await send({ sessionUpdate: "state_update", state: "running" });
      else await send({ sessionUpdate: "state_update", state: "idle" });
      return {};
    })
    .onRequest("session/prompt", async ({ params: { sessionId, prompt, idempotencyKey }, client, signal }) => {
      const active = sessions.get(sessionId);
      const cancelled = AbortSignal.any([active.abort.signal, closed.signal]);
      const findDuplicate = () =>
        active.session.messages.find(({ key }) => idempotencyKey != null && key === idempotencyKey);
      // The prompt waits until the running turn ends, unless it duplicates an earlier prompt.
      while (active.runningTurn && !findDuplicate()) await active.runningTurn;
      const duplicate = findDuplicate();
      if (duplicate) return { messageId: duplicate.messageId };
      if (cancelled.aborted || signal.aborted) throw acp.RequestError.requestCancelled();
      const message = Object.assign(insertPrompt(active.session, prompt), { key: idempotencyKey });
      active.runningTurn = Promise.allSettled([processPrompt(active, message, client, cancelled)]).then(() => {
        active.runningTurn = undefined;
      });
      return { messageId: message.messageId };
    })
    .onNotification("session/cancel", ({ params }) => sessions.cancel(params.sessionId));
}
