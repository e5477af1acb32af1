// Version 1: a prompt's response ends its turn.

import * as acp from "@agentclientprotocol/sdk";
import { Sessions, listSessions } from "./sessions.ts";
import { type Editor, AGENT_INFO, PERMISSION_OPTIONS, insertPrompt, runTurn } from "./turn.ts";

function createEditor(client: acp.AgentContext, sessionId: string, signal: AbortSignal): Editor {
  const send = (update: acp.SessionUpdate) => client.notify("session/update", { sessionId, update });
  const requestOptions: acp.SendRequestOptions = { cancellationSignal: signal, stopWaitingOnCancel: true };
  return {
    sendText: (messageId, text) =>
      send({ sessionUpdate: "agent_message_chunk", messageId, content: { type: "text", text } }),
    sendToolCall: (call) => send({ sessionUpdate: "tool_call", ...call, kind: "execute", status: "pending" }),
    sendToolStatus: (toolCallId, status) => send({ sessionUpdate: "tool_call_update", toolCallId, status }),
    async requestPermission(toolCall) {
      const params: acp.RequestPermissionRequest = { sessionId, toolCall, options: PERMISSION_OPTIONS };
      return (await client.request("session/request_permission", params, requestOptions)).outcome;
    },
  };
}

export function createV1Agent() {
  const sessions = new Sessions();
  return acp
    .agent({ name: AGENT_INFO.name })
    .onRequest("initialize", () => ({
      protocolVersion: 1,
      agentInfo: AGENT_INFO,
      agentCapabilities: { loadSession: true, sessionCapabilities: { list: {}, resume: {}, close: {} } },
    }))
    .onRequest("session/new", ({ params }) => sessions.create(params.cwd))
    .onRequest("session/list", ({ params }) => listSessions(params))
    .onRequest("session/close", ({ params }) => sessions.close(params.sessionId))
    .onRequest("session/resume", ({ params }) => {
      sessions.restore(params.sessionId);
      return {};
    })
    .onRequest("session/load", async ({ params: { sessionId }, client }) => {
      for (const { speaker, messageId, text } of sessions.restore(sessionId).session.messages) {
        const sessionUpdate = `${speaker}_message_chunk` as const;
        const update = { sessionUpdate, messageId, content: { type: "text" as const, text } };
        await client.notify("session/update", { sessionId, update });
      }
      return {};
    })
    .onRequest("session/prompt", async ({ params: { sessionId, prompt }, client, signal }) => {
      const active = sessions.get(sessionId);
      if (active.runningTurn) throw acp.RequestError.invalidRequest(undefined, "a turn is already running");
      insertPrompt(active.session, prompt);
      // The request's own signal fires on `$/cancel_request`, and when the connection closes.
      const cancelled = AbortSignal.any([active.abort.signal, signal]);
      const turn = runTurn(active.session, createEditor(client, sessionId, cancelled), cancelled);
      active.runningTurn = Promise.allSettled([turn]);
      try {
        return { stopReason: await turn };
      } finally {
        active.runningTurn = undefined;
      }
    })
    .onNotification("session/cancel", ({ params }) => sessions.cancel(params.sessionId));
}
