// Tests the launcher, with a shell script as a stub for the executable.

import assert from "node:assert/strict";
import { spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { cpSync, mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, describe, test } from "node:test";

const PLATFORM = `${process.platform}-${process.arch}`;
const PROGRAM = '#!/bin/sh\n[ "$1" = --version ] || exec sh "$@"\n';

const scratch = mkdtempSync(join(tmpdir(), "launcher "));
after(() => rmSync(scratch, { recursive: true }));

/**
 * Creates a package with `program` as the executable for `platform`, and returns the launcher's path.
 * @param {string} platform
 * @param {string} program
 */
function createPackage(platform, program) {
  const directory = mkdtempSync(join(scratch, "package"));
  cpSync(new URL("../npm", import.meta.url), directory, { recursive: true });
  mkdirSync(join(directory, "programs", platform), { recursive: true });
  writeFileSync(join(directory, "programs", platform, "acp-conform"), program, { mode: 0o755 });
  return join(directory, "launcher.js");
}

const launcher = createPackage(PLATFORM, PROGRAM);
const nodeVariants = {
  "with default flags": [],
  "without execve": ["--import", "data:text/javascript,delete process.execve"],
};

for (const [name, flags] of Object.entries(nodeVariants)) {
  describe(`Node ${name}`, () => {
    const shell = [...flags, launcher, "-c"];

    test("arguments, environment, streams and status pass through", () => {
      const script = 'cat; printf "[%s]" "$MARKER" "$@" >&2; exit 3';
      const options = { input: "in", env: { ...process.env, MARKER: "set" } };
      const run = spawnSync(process.execPath, [...shell, script, "sh", "a b", "", "$x"], options);
      assert.deepEqual([run.status, `${run.stdout}`, `${run.stderr}`], [3, "in", "[set][a b][][$x]"]);
    });

    for (const signal of /** @type {const} */ (["SIGINT", "SIGTERM", "SIGHUP"])) {
      test(`${signal} is forwarded, and the exit status is propagated`, { timeout: 60_000 }, async () => {
        const script = `trap "exit 3" ${signal.slice(3)}; echo ready; read _`;
        const child = spawn(process.execPath, [...shell, script]);
        await once(child.stdout, "data");
        child.kill(signal);
        assert.deepEqual(await once(child, "exit"), [3, null]);
      });
    }

    test("termination by a signal is propagated", () => {
      assert.equal(spawnSync(process.execPath, [...shell, "kill -TERM $$"]).signal, "SIGTERM");
    });
  });
}

test("an unsupported platform's error lists the supported platforms", () => {
  const run = spawnSync(process.execPath, [createPackage("aix-ppc64", PROGRAM)], { encoding: "utf8" });
  assert.equal(run.status, 2);
  assert.match(run.stderr, new RegExp(`no program for ${PLATFORM}, only for aix-ppc64`));
});

test("a missing loader's error suggests cargo install", () => {
  const run = spawnSync(process.execPath, [createPackage(PLATFORM, "#!/no/such/loader\n")], { encoding: "utf8" });
  assert.equal(run.status, 2);
  assert.match(run.stderr, /cannot execute.*\n.*cargo install/);
});
