// Rows in which a master serves the connections that it has, but not new ones.
import { setTimeout as sleep } from 'node:timers/promises';
import * as check from './checks.js';
import { dropPackets, misbehave, OUTAGE_MS, REQUESTS_PER_SECOND, trial } from './trial.js';

const NO_PACKET = 'meta length 0';
const CHECKS = [check.noneFail, check.noneSlowerThan(), check.leavesReadyWithin(5000), check.allUntouched];

function outOfDescriptors(lab) {
  let restore;
  return trial(lab, {
    async fault({ began }) {
      restore = await lab.masters[0].runOutOfDescriptors();
      began();
      await sleep(OUTAGE_MS);
    },
    repair: () => restore(),
  });
}

export const NEW_CONNECTIONS = {
  descriptors: { label: 'Out of descriptors', run: outOfDescriptors, checks: CHECKS },
  syn: {
    label: 'Drops SYNs',
    run: (lab) => dropPackets(lab, { arriving: 'tcp flags & (syn | ack) == syn', leaving: NO_PACKET }),
    checks: CHECKS,
  },
  mtu: {
    label: 'Loses packets over 1,400 bytes',
    run: (lab) =>
      dropPackets(lab, {
        arriving: `tcp dport ${lab.masters[0].port} meta length > 1400`,
        leaving: NO_PACKET,
      }),
    checks: CHECKS,
  },
  closes: {
    label: 'Closes after the handshake',
    run: (lab) => misbehave(lab, 'closes'),
    checks: [check.failureCount, check.avoidedWithin(1000), check.allUntouched],
  },
  loses: {
    label: 'Resets clients, but not probes',
    run: (lab) => misbehave(lab, 'loses'),
    checks: [
      check.atMostFail(((OUTAGE_MS / 1000) * REQUESTS_PER_SECOND) / 3),
      check.fewerFailLater,
      check.allUntouched,
    ],
  },
};
