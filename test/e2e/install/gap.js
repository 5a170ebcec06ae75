// gap.js PORT MS: dials it that often until its input ends, and prints the longest run of refusals since it opened, in ms.
// It prints null if the port never opened.
import { once } from 'node:events';
import { connect } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';

let [longest, hasOpened, closedAt] = [0, false, undefined];
process.stdin.resume();
while (!process.stdin.readableEnded && performance.now() < 300_000) {
  const socket = connect(Number(process.argv[2]), '127.0.0.1');
  // With no master, the balancer may reset a connection before this has seen it open.
  const isOpen = await once(socket, 'connect').then(
    () => true,
    ({ code }) => code !== 'ECONNREFUSED',
  );
  socket.destroy();
  if (closedAt !== undefined) longest = Math.max(longest, performance.now() - closedAt);
  hasOpened ||= isOpen;
  closedAt = isOpen || !hasOpened ? undefined : (closedAt ?? performance.now());
  await sleep(Number(process.argv[3]));
}
console.log(hasOpened ? Math.round(longest) : null);
