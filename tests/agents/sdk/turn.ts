// One turn, in either version: calls the model at OPENAI_BASE_URL, and its one tool, until there is a stop reason.

import { spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { text as readText } from "node:stream/consumers";
import { RequestError } from "@agentclientprotocol/sdk";
import OpenAI from "openai";
import type { ChatCompletionMessageFunctionToolCall, ChatCompletionTool } from "openai/resources";
import { z } from "zod";
import { type Message, type Session, saveSession } from "./sessions.ts";

const MAX_MODEL_REQUESTS = 25;
const Command = z.object({ command: z.string() });
const RUN_COMMAND: ChatCompletionTool = {
  type: "function",
  function: { name: "run_command", description: "Run a shell command.", parameters: z.toJSONSchema(Command) },
};

export const AGENT_INFO = { name: "sdk-agent", version: "1.0.0" };
export const PERMISSION_OPTIONS = [
  { optionId: "allow", name: "Allow", kind: "allow_once" as const },
  { optionId: "reject", name: "Reject", kind: "reject_once" as const },
];

export type StopReason = "end_turn" | "max_tokens" | "max_turn_requests" | "refusal" | "cancelled";

export interface ToolCall {
  toolCallId: string;
  title: string;
}

/** The messages that a turn sends to the editor. Only these differ between protocol versions. */
export interface Editor {
  sendText(messageId: string, text: string): Promise<void>;
  sendToolCall(call: ToolCall): Promise<void>;
  sendToolStatus(toolCallId: string, status: "in_progress" | "completed" | "failed"): Promise<void>;
  requestPermission(call: ToolCall): Promise<{ outcome: string; optionId?: unknown }>;
}

const model = new OpenAI({ maxRetries: 0 });

/** Adds a prompt to the conversation. */
export function insertPrompt(session: Session, prompt: { type: string; text?: unknown; uri?: unknown }[]): Message {
  const text = prompt.map((block) => {
    const blockText = block.type === "resource_link" ? block.uri : block.text;
    if (typeof blockText !== "string") throw RequestError.invalidParams(undefined, `${block.type} is not supported`);
    return blockText;
  });
  const message: Message = { speaker: "user", messageId: randomUUID(), text: text.join("\n") };
  session.messages.push(message);
  session.history.push({ role: "user", content: message.text });
  return message;
}

export async function runTurn(session: Session, editor: Editor, signal: AbortSignal): Promise<StopReason> {
  try {
    return await runModelLoop(session, editor, signal);
  } catch (error) {
    if (signal.aborted) return "cancelled";
    throw error;
  } finally {
    saveSession(session);
  }
}

async function runModelLoop(session: Session, editor: Editor, signal: AbortSignal): Promise<StopReason> {
  for (let requestCount = 0; requestCount < MAX_MODEL_REQUESTS; requestCount++) {
    const request = { model: "any", messages: session.history, tools: [RUN_COMMAND] };
    const stream = model.chat.completions.stream(request, { signal });
    const messageId = randomUUID();
    for await (const chunk of stream) {
      const text = chunk.choices[0]?.delta.content;
      if (text) await editor.sendText(messageId, text);
    }
    const [{ message, finish_reason }] = (await stream.finalChatCompletion()).choices;
    if (finish_reason === "content_filter") {
      // A refused turn is excluded from later prompts.
      session.history.length = session.history.findLastIndex(({ role }) => role === "user");
      return "refusal";
    }
    if (message.content) session.messages.push({ speaker: "agent", messageId, text: message.content });
    if (finish_reason === "length") return "max_tokens";
    session.history.push({ role: "assistant", content: message.content, tool_calls: message.tool_calls });
    if (!message.tool_calls?.length) return "end_turn";
    for (const call of message.tool_calls.filter((toolCall) => toolCall.type === "function")) {
      const content = signal.aborted ? "Cancelled." : await runToolCall(session, call, editor, signal);
      session.history.push({ role: "tool", tool_call_id: call.id, content });
    }
    signal.throwIfAborted();
  }
  return "max_turn_requests";
}

/** Returns a result even on failure, since the API rejects a tool call that has no result. */
async function runToolCall(
  { cwd }: Session,
  { function: tool }: ChatCompletionMessageFunctionToolCall,
  editor: Editor,
  signal: AbortSignal,
): Promise<string> {
  const call = { toolCallId: randomUUID(), title: `${tool.name} ${tool.arguments}` };
  await editor.sendToolCall(call);
  try {
    const { command } = Command.parse(JSON.parse(tool.arguments));
    const { outcome, optionId } = await editor.requestPermission(call);
    signal.throwIfAborted();
    if (outcome !== "selected" || optionId !== "allow") throw new Error("The user rejected this call.");
    await editor.sendToolStatus(call.toolCallId, "in_progress");
    const output = await runShellCommand(command, cwd, signal);
    await editor.sendToolStatus(call.toolCallId, "completed");
    return output;
  } catch (error) {
    await editor.sendToolStatus(call.toolCallId, "failed");
    return String(error);
  }
}

/** Runs `command` in a new process group, so that cancellation kills the shell's children too. */
async function runShellCommand(command: string, cwd: string, signal: AbortSignal): Promise<string> {
  const child = spawn(command, { shell: true, detached: true, cwd, stdio: ["ignore", "pipe", "pipe"] });
  const kill = () => {
    if (child.pid !== undefined && child.exitCode === null) process.kill(-child.pid, "SIGKILL");
  };
  signal.addEventListener("abort", kill);
  try {
    const [[status], ...output] = await Promise.all([
      once(child, "close"),
      readText(child.stdout),
      readText(child.stderr),
    ]);
    if (status !== 0) throw new Error(`${output.join("")}\nExit status: ${status}`);
    return output.join("");
  } finally {
    signal.removeEventListener("abort", kill);
  }
}
