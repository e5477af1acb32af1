// An ACP agent on the official TypeScript SDK, backed by the streamed Anthropic Messages API.
// Reads ANTHROPIC_API_KEY, ANTHROPIC_BASE_URL and, optionally, ANTHROPIC_MODEL.

import { randomUUID } from "node:crypto";
import { isAbsolute, resolve } from "node:path";
import { Readable, Writable } from "node:stream";
import * as acp from "@agentclientprotocol/sdk";
import Anthropic from "@anthropic-ai/sdk";
import { z } from "zod";

const MODEL = process.env.ANTHROPIC_MODEL ?? "claude-sonnet-5-6";
const MAX_MODEL_REQUESTS = 25;
const OUTPUT_BYTE_LIMIT = 64 * 1024;

interface Session {
  id: string;
  cwd: string;
  history: Anthropic.MessageParam[];
  /** Present while a turn runs. */
  abort?: AbortController;
}

interface Tool {
  definition: Anthropic.Tool;
  kind: acp.ToolKind;
  run(turn: Turn, toolCallId: string, input: unknown): Promise<string>;
}

function defineTool<Input extends z.ZodObject>(
  spec: { name: string; description: string; kind: acp.ToolKind; input: Input },
  run: (turn: Turn, toolCallId: string, input: z.output<Input>) => Promise<string>,
): Tool {
  const { name, description, kind, input } = spec;
  const input_schema = { ...z.toJSONSchema(input), type: "object" as const };
  return {
    definition: { name, description, input_schema },
    kind,
    run: (turn, toolCallId, rawInput) => run(turn, toolCallId, input.parse(rawInput)),
  };
}

const readFile = defineTool(
  { name: "read_file", description: "Read a text file.", kind: "read", input: z.object({ path: z.string() }) },
  async (turn, toolCallId, input) => {
    const path = resolve(turn.session.cwd, input.path);
    await turn.updateToolCall({ toolCallId, title: `Read ${path}`, locations: [{ path }], status: "in_progress" });
    const params: acp.ReadTextFileRequest = { sessionId: turn.session.id, path };
    const file = await turn.client.request(acp.methods.client.fs.readTextFile, params, turn.requestOptions);
    return file.content;
  },
);

const writeFile = defineTool(
  {
    name: "write_file",
    description: "Create or overwrite a text file.",
    kind: "edit",
    input: z.object({ path: z.string(), content: z.string() }),
  },
  async (turn, toolCallId, input) => {
    const path = resolve(turn.session.cwd, input.path);
    await turn.requirePermission({ toolCallId, title: `Write ${path}`, locations: [{ path }] });
    const params: acp.WriteTextFileRequest = { sessionId: turn.session.id, path, content: input.content };
    await turn.client.request(acp.methods.client.fs.writeTextFile, params, turn.requestOptions);
    return `Wrote ${path}`;
  },
);

const runCommand = defineTool(
  {
    name: "run_command",
    description: "Run a shell command in the working directory.",
    kind: "execute",
    input: z.object({ command: z.string() }),
  },
  async (turn, toolCallId, { command }) => {
    await turn.requirePermission({ toolCallId, title: `Run ${command}` });
    // Creation is not cancellable: its response has the id needed to release the terminal.
    // Leaving this scope releases the terminal, which kills a command that is still running.
    await using terminal = await turn.client.createTerminal({
      sessionId: turn.session.id,
      command: "sh",
      args: ["-c", command],
      cwd: turn.session.cwd,
      outputByteLimit: OUTPUT_BYTE_LIMIT,
    });
    await turn.updateToolCall({ toolCallId, content: [{ type: "terminal", terminalId: terminal.id }] });
    turn.requestOptions.cancellationSignal?.throwIfAborted();
    // The handle's own waitForExit() and currentOutput() cannot be cancelled.
    const params: acp.TerminalOutputRequest = { sessionId: turn.session.id, terminalId: terminal.id };
    const exit = await turn.client.request(acp.methods.client.terminal.waitForExit, params, turn.requestOptions);
    const { output } = await turn.client.request(acp.methods.client.terminal.output, params, turn.requestOptions);
    if (exit.exitCode !== 0) throw new Error(`${output}\nExit status: ${exit.exitCode ?? exit.signal}`);
    return output;
  },
);

/** One prompt turn: calls the model, and the tools it requests, until there is a stop reason. */
class Turn {
  readonly client: acp.AgentContext;
  readonly session: Session;
  readonly requestOptions: acp.SendRequestOptions;
  readonly #signal: AbortSignal;

  constructor(client: acp.AgentContext, session: Session, signal: AbortSignal) {
    this.client = client;
    this.session = session;
    this.requestOptions = { cancellationSignal: signal, stopWaitingOnCancel: true };
    this.#signal = signal;
  }

  async run(prompt: string): Promise<acp.StopReason> {
    const { history } = this.session;
    const start = history.length;
    history.push({ role: "user", content: prompt });
    for (let requestCount = 0; requestCount < MAX_MODEL_REQUESTS; requestCount++) {
      const { content, stop_reason } = await this.#callModel();
      if (stop_reason === "refusal") {
        history.length = start; // ACP excludes a refused turn from later prompts.
        return "refusal";
      }
      if (stop_reason === "max_tokens" || stop_reason === "model_context_window_exceeded") {
        // A tool call in a truncated reply may be incomplete, so only the text is kept.
        const text = content.filter((block) => block.type === "text");
        if (text.length > 0) history.push({ role: "assistant", content: text });
        return "max_tokens";
      }
      if (content.length > 0) history.push({ role: "assistant", content });
      const results: Anthropic.ToolResultBlockParam[] = [];
      for (const block of content) {
        if (block.type === "tool_use") results.push(await this.#callTool(block));
      }
      if (results.length === 0) return "end_turn";
      history.push({ role: "user", content: results });
      this.#signal.throwIfAborted();
    }
    return "max_turn_requests";
  }

  updateToolCall(update: acp.ToolCallUpdate): Promise<void> {
    return this.#sendUpdate({ sessionUpdate: "tool_call_update", ...update });
  }

  /** Marks the call as running if the user allows it, and throws otherwise. */
  async requirePermission(toolCall: acp.ToolCallUpdate): Promise<void> {
    const options: acp.PermissionOption[] = [
      { optionId: "allow", name: "Allow", kind: "allow_once" },
      { optionId: "reject", name: "Reject", kind: "reject_once" },
    ];
    const { outcome } = await this.client.request(
      acp.methods.client.session.requestPermission,
      { sessionId: this.session.id, toolCall, options },
      this.requestOptions,
    );
    if (outcome.outcome === "cancelled") this.session.abort?.abort();
    this.#signal.throwIfAborted();
    if (outcome.outcome !== "selected" || outcome.optionId !== "allow") {
      throw new Error("The user rejected this call.");
    }
    await this.updateToolCall({ ...toolCall, status: "in_progress" });
  }

  async #callModel(): Promise<Anthropic.Message> {
    const stream = anthropic.messages.stream(
      {
        model: MODEL,
        max_tokens: 8192,
        system: `You are a coding agent. The working directory is ${this.session.cwd}`,
        messages: this.session.history,
        tools: tools.length > 0 ? tools.map(({ definition }) => definition) : undefined,
      },
      { signal: this.#signal },
    );
    for await (const event of stream) {
      if (event.type === "content_block_delta" && event.delta.type === "text_delta") {
        const { text } = event.delta;
        await this.#sendUpdate({ sessionUpdate: "agent_message_chunk", content: { type: "text", text } });
      }
    }
    return stream.finalMessage();
  }

  /** Returns a result even on failure or cancellation: the API rejects a tool call that has no result. */
  async #callTool({ id, name, input }: Anthropic.ToolUseBlock): Promise<Anthropic.ToolResultBlockParam> {
    const result = { type: "tool_result", tool_use_id: id } as const;
    if (this.#signal.aborted) return { ...result, content: "Cancelled.", is_error: true };
    const tool = tools.find(({ definition }) => definition.name === name);
    const toolCallId = randomUUID();
    await this.#sendUpdate({ sessionUpdate: "tool_call", toolCallId, title: name, kind: tool?.kind, rawInput: input });
    try {
      if (!tool) throw new Error(`There is no tool named ${name}.`);
      const content = await tool.run(this, toolCallId, input);
      await this.updateToolCall({ toolCallId, status: "completed", rawOutput: { output: content } });
      return { ...result, content };
    } catch (error) {
      const content = this.#signal.aborted ? "Cancelled." : String(error);
      await this.updateToolCall({ toolCallId, status: "failed", rawOutput: { error: content } });
      return { ...result, content, is_error: true };
    }
  }

  #sendUpdate(update: acp.SessionUpdate): Promise<void> {
    return this.client.notify(acp.methods.client.session.update, { sessionId: this.session.id, update });
  }
}

function extractPromptText(block: acp.ContentBlock): string {
  if (block.type === "text") return block.text;
  if (block.type === "resource_link") return `[${block.name}](${block.uri})`;
  throw acp.RequestError.invalidParams(undefined, `${block.type} content is not supported`);
}

const anthropic = new Anthropic();
const sessions = new Map<string, Session>();
let tools: Tool[] = [];

acp
  .agent({ name: "example-typescript" })
  .onRequest(acp.methods.agent.initialize, ({ params: { clientCapabilities } }) => {
    tools = [];
    if (clientCapabilities?.fs?.readTextFile) tools.push(readFile);
    if (clientCapabilities?.fs?.writeTextFile) tools.push(writeFile);
    if (clientCapabilities?.terminal) tools.push(runCommand);
    return {
      protocolVersion: acp.PROTOCOL_VERSION,
      agentCapabilities: {},
      agentInfo: { name: "example-typescript", version: "0.1.0" },
    };
  })
  .onRequest(acp.methods.agent.session.new, ({ params: { cwd } }) => {
    // MCP servers are accepted but ignored.
    if (!isAbsolute(cwd)) throw acp.RequestError.invalidParams(undefined, "cwd must be absolute");
    const id = randomUUID();
    sessions.set(id, { id, cwd, history: [] });
    return { sessionId: id };
  })
  .onRequest(acp.methods.agent.session.prompt, async ({ params, client, signal }) => {
    const session = sessions.get(params.sessionId);
    if (!session) throw acp.RequestError.sessionNotFound(params.sessionId);
    if (session.abort) throw acp.RequestError.invalidRequest(undefined, "a turn is already running");
    const prompt = params.prompt.map(extractPromptText).join("\n");
    session.abort = new AbortController();
    // The request's own signal fires on `$/cancel_request` and when the connection closes.
    const cancelled = AbortSignal.any([session.abort.signal, signal]);
    try {
      const stopReason = await new Turn(client, session, cancelled).run(prompt);
      return { stopReason: cancelled.aborted ? "cancelled" : stopReason };
    } catch (error) {
      if (cancelled.aborted) return { stopReason: "cancelled" };
      throw acp.RequestError.internalError(undefined, String(error));
    } finally {
      session.abort = undefined;
    }
  })
  .onNotification(acp.methods.agent.session.cancel, ({ params }) => {
    sessions.get(params.sessionId)?.abort?.abort();
  })
  .connect(acp.ndJsonStream(Writable.toWeb(process.stdout), Readable.toWeb(process.stdin)));
