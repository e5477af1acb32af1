#!/usr/bin/env node
// Runs the acp-conform executable for this platform.

import { spawn, spawnSync } from "node:child_process";
import { existsSync, readdirSync } from "node:fs";
import { constants } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";

/** @type {NodeJS.Signals[]} */
const SIGNALS = ["SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT"];

const isWindows = process.platform === "win32";
const platform = `${process.platform}-${process.arch}`;
const programs = fileURLToPath(new URL("programs", import.meta.url));
const program = join(programs, platform, isWindows ? "acp-conform.exe" : "acp-conform");
const args = process.argv.slice(2);

/**
 * Prints `message` and exits with status 2 (harness error), since status 1 means that the agent failed.
 * @param {string} message
 * @returns {never}
 */
function exitWithError(message) {
  console.error(`acp-conform: ${message}\nBuild it for this system with \`cargo install\`.`);
  process.exit(2);
}

function runAsChild() {
  // Windows sends Ctrl-C to every process of the console, and `kill` would terminate the child without clean-up.
  for (const signal of SIGNALS) process.on(signal, () => isWindows || child.kill(signal));
  const child = spawn(program, args, { stdio: "inherit" });
  child.on("error", (error) => exitWithError(error.message));
  child.on("exit", (status, signal) => {
    if (signal === null) process.exit(status);
    process.exitCode = 128 + constants.signals[signal];
    process.removeAllListeners(signal);
    process.kill(process.pid, signal);
  });
}

if (!existsSync(program)) {
  exitWithError(`this package has no program for ${platform}, only for ${readdirSync(programs).join(", ")}.`);
}
// A failed execve aborts some releases of Node, so test the executable first: it may need a different libc.
const versionCheck = spawnSync(program, ["--version"], { encoding: "utf8", stdio: ["ignore", "ignore", "pipe"] });
if (versionCheck.status !== 0) {
  exitWithError(`cannot execute ${program}: ${versionCheck.error?.message ?? versionCheck.stderr.trim()}`);
}

// execve replaces this process, so the executable receives every signal directly, including SIGKILL.
if (process.execve && !isWindows) process.execve(program, [program, ...args], process.env);
else runAsChild();
