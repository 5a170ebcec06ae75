#!/usr/bin/env node
import { Signals } from './signals.ts';
import { favourMemory } from './v8.ts';

// Before anything else loads: as PID 1, a signal with no handler is lost, and elsewhere it kills.
const signals = new Signals();
favourMemory();

void import('./commands.ts').then(async ({ runCommand }) => {
  process.exit(await runCommand(process.argv.slice(2), signals));
});
