// Sessions persist across connections and processes: each is a file in the agent's home directory.

import { randomUUID } from "node:crypto";
import { mkdirSync, readFileSync, readdirSync, writeFileSync } from "node:fs";
import { homedir } from "node:os";
import { isAbsolute, join } from "node:path";
import { RequestError } from "@agentclientprotocol/sdk";
import type { ChatCompletionMessageParam } from "openai/resources";

const SESSION_DIRECTORY = join(homedir(), ".sdk-agent");

/** A message that is stored for session replay. */
export interface Message {
  speaker: "user" | "agent";
  messageId: string;
  text: string;
  /** The idempotency key of its prompt. */
  key?: string | null;
}

export interface Session {
  sessionId: string;
  cwd: string;
  history: ChatCompletionMessageParam[];
  messages: Message[];
}

/** A session that a connection has open. */
export interface ActiveSession {
  session: Session;
  /** Replaced after each abort. */
  abort: AbortController;
  /** Present while a turn runs. It never rejects. */
  runningTurn?: Promise<unknown>;
}

export function saveSession(session: Session): void {
  mkdirSync(SESSION_DIRECTORY, { recursive: true });
  writeFileSync(join(SESSION_DIRECTORY, session.sessionId), JSON.stringify(session));
}

function loadSessions(): Session[] {
  mkdirSync(SESSION_DIRECTORY, { recursive: true });
  const paths = readdirSync(SESSION_DIRECTORY).map((name) => join(SESSION_DIRECTORY, name));
  return paths.map((path) => JSON.parse(readFileSync(path, "utf8")) as Session);
}

export function listSessions({ cwd, cursor }: { cwd?: string | null; cursor?: string | null }) {
  if (cursor != null) throw RequestError.invalidParams(undefined, "there is only one page");
  const sessions = loadSessions().filter((session) => cwd == null || session.cwd === cwd);
  return { sessions: sessions.map((session) => ({ sessionId: session.sessionId, cwd: session.cwd })) };
}

/** The sessions of one connection. */
export class Sessions {
  readonly #active = new Map<string, ActiveSession>();

  create(cwd: string): { sessionId: string } {
    if (!isAbsolute(cwd)) throw RequestError.invalidParams(undefined, "cwd must be absolute");
    const session = { sessionId: randomUUID(), cwd, history: [], messages: [] };
    this.#active.set(session.sessionId, { session, abort: new AbortController() });
    return { sessionId: session.sessionId };
  }

  restore(sessionId: string): ActiveSession {
    const session = this.#active.has(sessionId)
      ? undefined
      : loadSessions().find((stored) => stored.sessionId === sessionId);
    if (session) this.#active.set(sessionId, { session, abort: new AbortController() });
    return this.get(sessionId);
  }

  get(sessionId: string): ActiveSession {
    const active = this.#active.get(sessionId);
    if (!active) throw RequestError.sessionNotFound(sessionId);
    return active;
  }

  cancel(sessionId: string): void {
    const active = this.#active.get(sessionId);
    if (!active) return;
    active.abort.abort();
    active.abort = new AbortController();
  }

  async close(sessionId: string): Promise<Record<string, never>> {
    const active = this.get(sessionId);
    this.cancel(sessionId);
    this.#active.delete(sessionId);
    await active.runningTurn;
    saveSession(active.session);
    return {};
  }
}
