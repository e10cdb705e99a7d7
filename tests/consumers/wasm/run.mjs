// Calls each export named check_* of a bare module (.wasm) or of wasm-bindgen's output (.js).
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { resolve } from "node:path";

const path = resolve(process.argv[2]);
const exports = path.endsWith(".wasm")
  ? (await WebAssembly.instantiate(readFileSync(path), {})).instance.exports
  : createRequire(import.meta.url)(path);

const checks = Object.keys(exports).filter((name) => name.startsWith("check_"));
if (checks.length === 0) throw new Error(`${path} exports no checks`);
for (const name of checks) {
  console.log(`  ${name}`);
  // Node.js exits with an error if this waits for a wake-up that nothing will give.
  await exports[name]();
}
if (process.getActiveResourcesInfo().includes("Timeout")) throw new Error("a timer was left behind");
