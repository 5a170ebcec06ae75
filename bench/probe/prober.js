import { once } from 'node:events';
import https from 'node:https';
import { setTimeout as sleep } from 'node:timers/promises';

/** Sends anonymous probes as apilb does, `gapMs` apart. No TLS session is resumed. */
export async function probe({ ip, port }, { count, gapMs, keepAlive }) {
  const agent = new https.Agent({ keepAlive, maxCachedSessions: 0, rejectUnauthorized: false });
  for (let i = 0; i < count; i++) {
    const [response] = await once(https.get({ host: ip, port, path: '/readyz', agent }), 'response');
    if (response.statusCode !== 200) throw new Error(`/readyz answered ${response.statusCode}`);
    await once(response.resume(), 'end');
    await sleep(gapMs);
  }
  agent.destroy();
}
