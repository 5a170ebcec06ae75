// sanitize.js [TEST...]: runs the tests of the engine, the handover and the memory budget on an addon compiled with
// warnings as errors, AddressSanitizer and UBSan. Memory that the addon has leaked when a process exits fails it too.
import { execFileSync, spawnSync } from 'node:child_process';
import { mkdtempSync, readdirSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { compile, root } from './addon.js';

const TESTS = [
  'test/transport',
  'test/proxy/memory.test.js',
  ...['traffic', 'reload', 'accept-proxy', 'takeover', 'takeover-faults'].map(
    (name) => `test/runtime/${name}.test.js`,
  ),
];

const folder = mkdtempSync(join(tmpdir(), 'apilb-sanitize-'));
process.on('exit', () => rmSync(folder, { recursive: true }));

Object.assign(process.env, {
  APILB_SANITIZE: '1',
  // node-gyp-build looks here in place of the package's own folder.
  APILB_PREBUILD: folder,
  // Node isn't linked with the sanitizer, whose allocator must nonetheless come first.
  LD_PRELOAD: execFileSync('cc', ['-print-file-name=libasan.so'], { encoding: 'utf8' }).trim(),
  ASAN_OPTIONS: 'detect_leaks=0',
  TAP_TIMEOUT: '600',
});
const binary = compile((name) => join(folder, 'build/Release', name));

const ask = ['-p', "require('node-gyp-build').path('.')"];
const found = execFileSync(process.execPath, ask, { cwd: root, encoding: 'utf8' }).trim();
if (found !== binary) throw new Error(`the tests would load ${found}, not the sanitized ${binary}`);

// Reports go to files, so that one from a process that a test started, and expected to die, is seen too. Node and
// its tools leak at exit, so a leak alone doesn't fail a process.
const reporting = `log_path=${join(folder, 'report')}`;
const env = {
  ...process.env,
  ASAN_OPTIONS: `detect_leaks=1:exitcode=0:symbolize=0:malloc_context_size=4:${reporting}`,
  UBSAN_OPTIONS: reporting,
};

/** Every report of an error, and each leak whose allocation the addon made itself. */
function takeFindings() {
  const files = readdirSync(folder)
    .filter((name) => name.startsWith('report.'))
    .map((name) => join(folder, name));
  const reports = files.map((file) => readFileSync(file, 'utf8'));
  for (const file of files) rmSync(file);
  const isOwnLeak = (part) =>
    /^(Direct|Indirect) leak/.test(part) && /^ *#1 .*/m.exec(part)?.[0].includes(binary);
  return reports.flatMap((report) =>
    /ERROR: AddressSanitizer|runtime error/.test(report) ? [report] : report.split('\n\n').filter(isOwnLeak),
  );
}

function withSourceLines(report) {
  const lineOf = (offset) => execFileSync('addr2line', ['-fpe', binary, offset], { encoding: 'utf8' }).trim();
  return report.replace(/\((\S+)\+(0x\w+)\)/g, (frame, file, offset) =>
    file === binary ? lineOf(offset) : frame,
  );
}

// Leak detection fails quietly where ptrace is forbidden. So it is first shown a leak, by being told to overlook
// every pointer to an open engine.
const openEngine = `const addon = require(${JSON.stringify(binary)});
  addon.open(new Proxy({}, { get: () => 1 }), new Int32Array(addon.eventQueueLength), () => {});
  process.exit()`;
const blind = 'use_globals=0:use_stacks=0:use_registers=0:use_tls=0';
spawnSync(process.execPath, ['-e', openEngine], { env: { ...env, LSAN_OPTIONS: blind } });
if (takeFindings().length === 0)
  throw new Error("LeakSanitizer doesn't see the addon's memory on this machine");

const tests = process.argv.length > 2 ? process.argv.slice(2) : TESTS;
const { status } = spawnSync(process.execPath, ['test/run.js', '--jobs=2', ...tests], {
  cwd: root,
  env,
  stdio: 'inherit',
});
const findings = new Set(takeFindings().map(withSourceLines));
for (const finding of findings) console.error(`${finding}\n`);
process.exitCode = findings.size > 0 ? 1 : (status ?? 1);
