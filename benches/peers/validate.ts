// Validates a plain JSON-RPC log against only the schema, optimised for speed: one compiled validator for each method.
// Usage: node validate.ts SCHEMA LOG
import { createReadStream, readFileSync } from "node:fs";
import { Ajv2020, type ValidateFunction } from "ajv/dist/2020.js";

interface Message {
  id?: number | string;
  method?: string;
  params?: unknown;
  result?: unknown;
}

const [schemaFile, logFile] = process.argv.slice(2);
const schema: { $defs: Record<string, { "x-method"?: string }> } = JSON.parse(readFileSync(schemaFile, "utf8"));
const ajv = new Ajv2020({ strict: false, validateFormats: false }).addSchema({ $defs: schema.$defs }, "acp");

const definitions = new Map<string, string>();
for (const [name, definition] of Object.entries(schema.$defs)) {
  definitions.set(`${name.endsWith("Response") ? "result" : "params"} ${definition["x-method"]}`, name);
}
const validators = new Map<string, ValidateFunction | undefined>();
function getValidator(key: string): ValidateFunction | undefined {
  if (!validators.has(key)) validators.set(key, ajv.getSchema(`acp#/$defs/${definitions.get(key)}`));
  return validators.get(key);
}

const pendingRequests = new Map<Message["id"], string>();
let validCount = 0;
let invalidCount = 0;
let remainder: Buffer = Buffer.alloc(0);
for await (const chunk of createReadStream(logFile, { highWaterMark: 1 << 20 })) {
  // Each line is decoded separately, since one non-Latin-1 character makes V8 use a slower two-byte string.
  const bytes = Buffer.concat([remainder, chunk]);
  let start = 0;
  for (let end; (end = bytes.indexOf(10, start)) >= 0; start = end + 1) {
    const { id, method, params, result }: Message = JSON.parse(bytes.toString("utf8", start, end));
    const isValid = method
      ? getValidator(`params ${method}`)?.(params)
      : getValidator(`result ${pendingRequests.get(id)}`)?.(result);
    if (!method) pendingRequests.delete(id);
    else if (id !== undefined) pendingRequests.set(id, method);
    if (isValid) validCount += 1;
    else invalidCount += 1;
  }
  remainder = bytes.subarray(start);
}
console.log(`${validCount} valid, ${invalidCount} invalid`);
process.exitCode = invalidCount > 0 ? 1 : 0;
