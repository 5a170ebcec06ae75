#!/usr/bin/env node
import { setFlagsFromString } from 'node:v8';
import { Signals } from './signals.ts';

// Before anything else loads: as PID 1, a signal with no handler is lost, and elsewhere it kills.
const signals = new Signals();
// Under load, V8 would grow its young generation by tens of MiB, for no gain here.
setFlagsFromString('--semi-space-growth-factor=1');

void import('./commands.ts').then(async ({ runCommand }) => {
  process.exit(await runCommand(process.argv.slice(2), signals));
});
