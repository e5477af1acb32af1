// The shell steps of action.yml, run as GitHub runs them. ACP_CONFORM names the program.

import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import fs from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, test } from "node:test";
import { fileURLToPath } from "node:url";
import { parse } from "yaml";

/** @typedef {Record<string, string>} Texts */
/** @typedef {{id?: string, if?: string, run?: string, env?: Texts}} Step */

const root = fileURLToPath(new URL("../..", import.meta.url));
/** @type {{inputs: Record<string, {default?: string}>, runs: {steps: Step[]}}} */
const action = parse(fs.readFileSync(join(root, "action.yml"), "utf8"));
const program = process.env.ACP_CONFORM ?? assert.fail("ACP_CONFORM is not set");

const scratch = fs.mkdtempSync(join(tmpdir(), "action "));
after(() => fs.rmSync(scratch, { recursive: true }));
const echo = join(scratch, "echo");
fs.writeFileSync(echo, '#!/bin/sh\nprintf "%s\\0" "$@" >arguments\n', { mode: 0o755 });

/**
 * @param {string} id
 * @param {Texts} inputs
 * @param {string} actionPath
 */
function runStep(id, inputs, actionPath = root) {
  const step = action.runs.steps.find((it) => it.id === id);
  assert.ok(step?.run);
  const cwd = fs.mkdtempSync(join(scratch, "job"));
  /** @type {NodeJS.ProcessEnv} */
  const env = { ...process.env, GITHUB_ACTION_PATH: actionPath, RUNNER_TEMP: cwd, RUNNER_OS: "Linux", RUNNER_ARCH: "X64" };
  for (const name of ["GITHUB_OUTPUT", "GITHUB_PATH", "GITHUB_STEP_SUMMARY"]) {
    fs.writeFileSync((env[name] = join(cwd, name)), "");
  }
  for (const [name, value] of Object.entries(step.env ?? {})) {
    env[name] = value.replace(/\$\{\{ inputs\.(\S+) }}/, (_, input) => inputs[input] ?? action.inputs[input].default ?? "");
  }
  const run = spawnSync("bash", ["-eo", "pipefail", "-c", step.run], { cwd, env, encoding: "utf8" });
  return { ...run, cwd, read: (/** @type {string} */ file) => fs.readFileSync(join(cwd, file), "utf8") };
}

test("no script has an expression in it", () => {
  for (const step of action.runs.steps) assert.doesNotMatch(step.run ?? "", /\$\{\{/);
});

test("each input becomes its option, and nothing expands", () => {
  const run = runStep("run", {
    program: echo,
    command: `my-agent "a b" \\\n '' $(pwd) \`pwd\` * ; $HOME\n`,
    agent: "a b.toml",
    env: "A=$(pwd) x\r\n\n  B\n",
    auth: "--bless",
    model: "none",
    filter: "one\ntwo$",
    shard: "1/2",
    baseline: "known.txt",
    snapshots: "snaps",
    strict: "true",
    options: "--jobs 1",
  });
  const words = run.read("arguments").split("\0").slice(0, -1);
  assert.equal(
    words.filter((it) => !it.startsWith("--report=")).join("|"),
    "run|--agent=a b.toml|--env=A=$(pwd) x|--env=B|--auth=--bless|--model=none|--filter=one|--filter=two$|" +
      "--shard=1/2|--baseline=known.txt|--snapshots=snaps|--strict|--jobs|1|--|my-agent|a b||$(pwd)|`pwd`|*|;|$HOME",
  );
});

for (const [input, value] of Object.entries({ command: "agent 'open", strict: "yes" })) {
  test(`a bad ${input} is refused by name`, () => {
    const run = runStep("run", { program: echo, [input]: value });
    assert.equal(run.status, 2);
    assert.match(run.stdout, new RegExp(`^::error::The input \`${input}\``));
  });
}

/** @type {[verdict: string, status: number, inputs: Texts][]} */
const endings = [
  ["conformant", 0, { agent: "reference" }],
  ["not-conformant", 1, { command: `"${program}" agent --fault cancel-ends-turn`, agent: "reference" }],
  ["incomplete", 3, { command: "./no-such-agent" }],
];
for (const [verdict, status, inputs] of endings) {
  test(`${verdict} reaches the status, the outputs and the summary`, () => {
    const run = runStep("run", { program, filter: "cancellation::cancel_mid_stream", reports: "out put", ...inputs });
    assert.equal(run.status, status, run.stdout);
    assert.equal(run.read("GITHUB_OUTPUT"), `status=${status}\nverdict=${verdict}\n`);
    assert.ok(run.read("GITHUB_STEP_SUMMARY").includes(verdict));
    assert.match(run.stdout, /^::stop-commands::(\w{32})\n.+\n::\1::\n$/s);
    assert.equal(fs.readdirSync(join(run.cwd, "out put")).length, 5);
  });
}

test("`options` alone starts a run", () => {
  assert.equal(action.runs.steps.find((step) => step.id === "run")?.if, undefined);
  const run = runStep("run", { program: echo, options: "--jobs 1 -- my-agent" });
  assert.deepEqual(run.read("arguments").split("\0").slice(-5), ["--jobs", "1", "--", "my-agent", ""]);
});

test("a run that names no agent fails, and a step with no run inputs starts none", () => {
  assert.equal(runStep("run", { program, filter: "cancel" }).status, 2);
  const run = runStep("run", { program: echo });
  assert.deepEqual([run.status, fs.existsSync(join(run.cwd, "arguments"))], [0, false]);
});

test("wrong usage has no verdict", () => {
  const run = runStep("run", { program, agent: "reference", shard: "3/2" });
  assert.deepEqual([run.status, run.read("GITHUB_OUTPUT"), run.read("GITHUB_STEP_SUMMARY")], [2, "status=2\n", ""]);
});

test("the cache's key follows the sources, and not their place", () => {
  const copy = join(scratch, "copy");
  for (const part of ["Cargo.toml", "Cargo.lock", "src", "scenarios", "presets", "schema", "packaging/action"]) {
    fs.cpSync(join(root, part), join(copy, part), { recursive: true });
  }
  const key = (/** @type {string} */ folder) => runStep("locate", {}, folder).read("GITHUB_OUTPUT").match(/^key=.+/m)?.[0];
  assert.equal(key(copy), key(root));
  fs.appendFileSync(join(copy, "presets/reference.toml"), "\n");
  assert.notEqual(key(copy), key(root));
});
