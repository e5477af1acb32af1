// A one-shot client on the official TypeScript SDK. Usage: node client.ts PROMPT AGENT...
import * as acp from "@agentclientprotocol/sdk";
import { spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { mkdir, readFile, writeFile } from "node:fs/promises";
import { dirname } from "node:path";
import { Readable, Writable } from "node:stream";

class Terminal {
  readonly child;
  readonly exited: Promise<acp.TerminalExitStatus>;
  readonly state: acp.TerminalOutputResponse = { output: "", truncated: false };

  constructor({ command, args = [], env = [], cwd, outputByteLimit }: acp.CreateTerminalRequest) {
    this.child = spawn(command, args, {
      cwd: cwd ?? undefined,
      env: { ...process.env, ...Object.fromEntries(env.map(({ name, value }) => [name, value])) },
      // Some agents send a complete command line in `command`.
      shell: args.length === 0,
      // A new process group, so that `kill` also terminates the command's children.
      detached: true,
      stdio: ["ignore", "pipe", "pipe"],
    });
    for (const stream of [this.child.stdout, this.child.stderr]) {
      stream.setEncoding("utf8").on("data", (text: string) => this.appendOutput(text, outputByteLimit ?? Infinity));
    }
    this.exited = new Promise((resolve) => {
      this.child.on("close", (exitCode, signal) => resolve((this.state.exitStatus = { exitCode, signal })));
    });
  }

  appendOutput(text: string, limit: number): void {
    const bytes = Buffer.from(this.state.output + text);
    let start = Math.max(0, bytes.length - limit);
    // Skip continuation bytes, so that truncation does not split a UTF-8 sequence.
    while (start < bytes.length && (bytes[start] & 0xc0) === 0x80) start++;
    this.state.output = bytes.toString("utf8", start);
    this.state.truncated ||= start > 0;
  }

  async kill(): Promise<void> {
    try {
      if (this.child.pid && !this.state.exitStatus) process.kill(-this.child.pid, "SIGKILL");
    } catch (error) {
      if ((error as NodeJS.ErrnoException).code !== "ESRCH") throw error;
    }
    await this.exited;
  }
}

const terminals = new Map<string, Terminal>();

function getTerminal({ terminalId }: { terminalId: string }): Terminal {
  const terminal = terminals.get(terminalId);
  if (!terminal) throw acp.RequestError.resourceNotFound(terminalId);
  return terminal;
}

const client = acp
  .client()
  .onNotification("session/update", ({ params: { update } }) => {
    if (update.sessionUpdate === "agent_message_chunk" && update.content.type === "text") {
      process.stdout.write(update.content.text);
    }
  })
  .onRequest("session/request_permission", ({ params: { options } }) => {
    const { optionId } = options.find(({ kind }) => kind.startsWith("allow")) ?? options[0];
    return { outcome: { outcome: "selected", optionId } };
  })
  .onRequest("fs/read_text_file", async ({ params: { path, line, limit } }) => {
    const text = await readFile(path, "utf8").catch((error: NodeJS.ErrnoException) => {
      throw error.code === "ENOENT" ? acp.RequestError.resourceNotFound(path) : error;
    });
    const lines = text.split(/(?<=\n)/).slice((line || 1) - 1);
    return { content: lines.slice(0, limit ?? undefined).join("") };
  })
  .onRequest("fs/write_text_file", async ({ params: { path, content } }) => {
    await mkdir(dirname(path), { recursive: true });
    await writeFile(path, content);
    return {};
  })
  .onRequest("terminal/create", async ({ params }) => {
    const terminalId = randomUUID();
    const terminal = new Terminal(params);
    await once(terminal.child, "spawn");
    terminals.set(terminalId, terminal);
    return { terminalId };
  })
  .onRequest("terminal/output", ({ params }) => ({ ...getTerminal(params).state }))
  .onRequest("terminal/wait_for_exit", ({ params }) => getTerminal(params).exited)
  .onRequest("terminal/kill", async ({ params }) => {
    await getTerminal(params).kill();
    return {};
  })
  .onRequest("terminal/release", async ({ params }) => {
    await getTerminal(params).kill();
    terminals.delete(params.terminalId);
    return {};
  });

const [text, program, ...args] = process.argv.slice(2);
const child = spawn(program, args, { stdio: ["pipe", "pipe", "inherit"] });
try {
  const stream = acp.ndJsonStream(Writable.toWeb(child.stdin), Readable.toWeb(child.stdout));
  await client.connectWith(stream, async (agent) => {
    await agent.request("initialize", {
      protocolVersion: acp.PROTOCOL_VERSION,
      clientInfo: { name: "typescript-client", version: "1.0.0" },
      clientCapabilities: { fs: { readTextFile: true, writeTextFile: true }, terminal: true },
    });
    const { sessionId } = await agent.request("session/new", { cwd: process.cwd(), mcpServers: [] });
    await agent.request("session/prompt", { sessionId, prompt: [{ type: "text", text }] });
  });
} finally {
  child.stdin.end();
  // Not every agent exits when its stdin closes.
  setTimeout(() => child.kill(), 2000).unref();
  await Promise.all([...terminals.values()].map((terminal) => terminal.kill()));
}
