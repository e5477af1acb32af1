// Tests the HTML reports in an offline browser.

import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, test } from "node:test";
import { pathToFileURL } from "node:url";

import { chromium } from "playwright-core";

/** @import { Page } from "playwright-core" */

const { ACP_CONFORM = "acp-conform", CHROMIUM, SCREENSHOTS } = process.env;
const outputDirectory = mkdtempSync(join(tmpdir(), "page-"));
const browser = await chromium.launch({ executablePath: CHROMIUM });
after(async () => {
  await browser.close();
  rmSync(outputDirectory, { recursive: true });
});

/** @param {number} expectedStatus @param {string} args @param {string[]} command */
function runHarness(expectedStatus, args, ...command) {
  const result = spawnSync(ACP_CONFORM, [...args.split(" "), ...command], { cwd: outputDirectory, encoding: "utf8" });
  assert.equal(result.status, expectedStatus, result.stdout + result.stderr);
}

/**
 * Fails the test if the page has an error, or requests any other file.
 * @param {string} file @param {(page: Page) => Promise<void>} callback
 */
async function withPage(file, callback) {
  const page = await browser.newPage({ offline: true, viewport: { width: 1280, height: 720 } });
  const url = pathToFileURL(join(outputDirectory, file)).href;
  /** @type {string[]} */
  const errors = [];
  page.on("pageerror", (error) => errors.push(error.message));
  page.on("console", (message) => errors.push(message.text()));
  page.on("request", (request) => request.url().startsWith(url) || errors.push(request.url()));
  await page.goto(url);
  await callback(page);
  await page.close();
  assert.deepEqual(errors, []);
}

/** @param {Page} page @param {string} name */
async function saveScreenshot(page, name) {
  if (SCREENSHOTS) await page.screenshot({ path: join(SCREENSHOTS, `${name}.png`) });
}

/** @param {Page} page */
const getSelectedLabel = (page) => page.locator(".row[aria-selected=true] span").innerText();

/** @param {Page} page @param {string} section */
async function openSection(page, section) {
  await page.locator(`nav a[href="#${section}"]`).click();
  await page.locator(`#${section}`).waitFor();
}

runHarness(
  1,
  "run --agent reference --filter cancel_mid --filter cancel_before --filter plans:: --report html=run.html --report json=run.json --",
  ACP_CONFORM,
  ..."agent --fault cancel-ends-turn".split(" "),
);

test("a finding and its frame link to each other", () =>
  withPage("run.html", async (page) => {
    assert.match(await page.innerText("header"), /not-conformant\s+\d+ of \d+ applicable rules exercised/);
    assert.equal(await page.innerText("article mark"), '"end_turn"');
    await saveScreenshot(page, "findings");
    await page.locator("article .frame a").last().click();
    assert.match(await getSelectedLabel(page), /^session\/prompt #\d+ end_turn$/);
    assert.equal(await page.innerText("#title"), "cancellation::cancel_mid_stream");
    assert.match(await page.innerText("#json"), /\n {4}"stopReason": "end_turn"/);
    await saveScreenshot(page, "diagram");
    assert.equal(await page.innerText("#causes a"), "prompt.cancel.stop-reason");
    await page.locator("#citations a").click();
    await page.locator("article:focus").waitFor();
  }));

test("a click on an arrow shows its JSON, for each of the three parties", () =>
  withPage("run.html", async (page) => {
    await openSection(page, "scenarios");
    const arrows = { client: '"method": ', "agent.reply": '"result": {', model: '"api"' };
    for (const [shape, expected] of Object.entries(arrows)) {
      await page.locator(`.row.${shape}`).first().click();
      assert.ok((await page.innerText("#json")).includes(expected), shape);
    }
    const label = await getSelectedLabel(page);
    await page.reload();
    assert.equal(await getSelectedLabel(page), label);
  }));

test("every frame is reachable by keyboard", () =>
  withPage("run.html", async (page) => {
    for (const key of ["Tab", "Tab", "Enter"]) await page.keyboard.press(key);
    await page.locator("#scenarios:focus").waitFor();
    for (const key of ["Tab", "Tab", "Tab", "Home"]) await page.keyboard.press(key);
    await page.locator("#title", { hasText: "first_contact" }).waitFor();
    for (const key of ["Tab", "Tab", "Tab", "Tab", "ArrowDown"]) await page.keyboard.press(key);
    assert.equal(await getSelectedLabel(page), "initialize #1");
    await page.keyboard.type("/stopReason");
    assert.match(await page.innerText("#shown"), /^1 of/);
    assert.match(await getSelectedLabel(page), /end_turn$/);
  }));

test("each list can be filtered", () =>
  withPage("run.html", async (page) => {
    await page.selectOption("#findings select", "hazard");
    assert.equal(await page.locator("article:visible").count(), 0);
    await openSection(page, "scenarios");
    await page.fill("#index input", "plans::");
    assert.equal(await page.locator("#names a:visible").count(), 2);
    await openSection(page, "rules");
    await saveScreenshot(page, "rules");
    await page.selectOption("#rules select", "failed");
    assert.deepEqual(await page.locator("#rules tr:visible td:first-child").allInnerTexts(), ["prompt.cancel.stop-reason"]);
    await page.locator("#rules a").click();
    await page.locator("article:visible").waitFor();
  }));

test("the page follows prefers-color-scheme, and fits a 400 px viewport", () =>
  withPage("run.html", async (page) => {
    const getBackgroundColor = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
    await openSection(page, "scenarios");
    assert.equal(await getBackgroundColor(), "rgb(255, 255, 255)");
    await page.emulateMedia({ colorScheme: "dark" });
    assert.equal(await getBackgroundColor(), "rgb(13, 17, 23)");
    await saveScreenshot(page, "dark");
    await page.setViewportSize({ width: 400, height: 1100 });
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 400);
    await saveScreenshot(page, "phone");
  }));

test("markup from an agent is escaped", async () => {
  const markup = "</script><!--<script><img src=x onerror=console.log(1)>";
  const result = { protocolVersion: 1, agentInfo: { name: markup, version: markup } };
  const response = JSON.stringify({ jsonrpc: "2.0", id: 1, result });
  const agent = `echo '${markup}'; echo '${markup}' >&2; read -r line; echo '${response}'; read -r line`;
  runHarness(1, "run --report html=markup.html --report json=markup.json -- sh -c", agent);
  await withPage("markup.html", async (page) => {
    assert.ok((await page.innerText("h1")).startsWith(markup));
    await page.locator("article .frame a").first().click();
    await getSelectedLabel(page);
    assert.equal(await page.innerText("#json"), markup);
    assert.equal(await page.locator("img").count(), 0);
  });
  runHarness(0, "compare run.json markup.json --report html=comparison.html");
  await withPage("comparison.html", async (page) => {
    assert.deepEqual(await page.locator("th[scope=row]").allInnerTexts(), ["reference", markup]);
    await saveScreenshot(page, "comparison");
  });
});

test("a scenario with 100,000 frames renders fewer than 100 rows", async (context) => {
  const report = JSON.parse(readFileSync(join(outputDirectory, "run.json"), "utf8"));
  const frames = Array.from({ length: 100_000 }, (_, ms) => {
    const update = { sessionUpdate: "agent_message_chunk", content: { type: "text", text: `word ${ms + 1}.` } };
    const message = { jsonrpc: "2.0", method: "session/update", params: { sessionId: "s1", update } };
    return { ms, from: "agent", line: JSON.stringify(message) };
  });
  const events = [{ ms: 0, from: "scenario", name: report.findings[0].scenario }, ...frames];
  writeFileSync(join(outputDirectory, "long.jsonl"), events.map((event) => JSON.stringify(event)).join("\n"));
  const longReport = { ...report, transcripts: [{ file: "long.jsonl" }] };
  writeFileSync(join(outputDirectory, "long.json"), JSON.stringify(longReport));

  let start = performance.now();
  /** @param {string} step */
  const logElapsedTime = (step) => {
    context.diagnostic(`${step}: ${Math.round(performance.now() - start)} ms`);
    start = performance.now();
  };
  runHarness(1, "merge long.json --report html=long.html");
  logElapsedTime(`write ${Math.round(statSync(join(outputDirectory, "long.html")).size / 1e6)} MB`);
  await withPage("long.html", async (page) => {
    logElapsedTime("load");
    await openSection(page, "scenarios");
    logElapsedTime("open the scenario");
    await page.press("#diagram", "End");
    assert.equal(await getSelectedLabel(page), "agent_message_chunk word 100000.");
    logElapsedTime("select the last row");
    assert.ok((await page.locator(".row").count()) < 100);
    await page.fill("#search", "word 54321.");
    assert.equal(await page.innerText("#shown"), "1 of 100001");
    logElapsedTime("search");
  });
});
