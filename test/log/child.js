// Logs as its parent tells it to, over the IPC channel, and answers once each order is carried out.
import { closeSync } from 'node:fs';
import { createLog } from '../../src/log/logger.ts';

const log = createLog();
let next = 0;

process.on('message', async ({ lines = 0, padding = 0, message = 'line', closeOutput, exit }) => {
  if (closeOutput) closeSync(1);
  for (let i = 0; i < lines; i++) log.logger.info({ n: next++, text: 'é'.repeat(padding) }, message);
  if (!exit) return void process.send({ lost: log.lostLines() });
  await log.close();
  process.exit(0);
});
process.send({});
