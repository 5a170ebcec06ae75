// Each fixture runs in real HAProxy or nginx and in apilb, and clients must meet the same under both.
// To try other files, name their folder in APILB_FILES. They get no route out, and can write only to /run and the logs.
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import t from 'tap';
import { run } from './lab/run.js';

const OBSERVE = fileURLToPath(new URL('differential/observe.js', import.meta.url));
const FOLDER = process.env.APILB_FILES ?? fileURLToPath(new URL('../config/fixtures', import.meta.url));
const OWN_NAMESPACES = ['--net', '--mount', '--ipc', '--pid', '--fork', '--kill-child', '--mount-proc'];
const SET_UP = `for path in /run /var/log /var/lib /usr/share/nginx/html; do mount -t tmpfs none $path; done
  mkdir /run/haproxy /var/log/nginx /var/lib/haproxy /var/lib/nginx
  for name in hosts resolv.conf; do touch /run/$name; mount --bind /run/$name /etc/$name; done
  [ ! -e /dev/log ] || mount --bind /dev/null /dev/log
  mount -o remount,bind,ro /
  ip link set lo up
  ip route add local default dev lo
  ip -6 route add local default dev lo
  echo 1 >/proc/sys/net/ipv6/ip_nonlocal_bind
  TMPDIR=/run exec "$0" "$@"`;

const isGood = ({ status }) => status >= 200 && status < 300;

function compareMonitor(t, name, theirs, ours, notes) {
  for (const state of ['answers', 'answersAlone']) {
    // A path that apilb says it doesn't serve is left out, and so is which refusal a stranger gets.
    const asked = Object.keys(theirs.answers).filter(
      (request) => !notes.includes(`location ${request.split(' ')[1].replace(/more$/, '')}: ignored`),
    );
    const met = (side) =>
      asked.map(
        (request) =>
          `${request}: ${isGood(side.answers?.[request] ?? {}) ? side[state][request].status : 'no'}`,
      );
    t.same(
      met(ours),
      met(theirs),
      `${name}: the monitor's ${state === 'answers' ? 'answers' : 'answers with no server left'}`,
    );
  }
  // HAProxy's own page and an empty body are "ok" in apilb.
  for (const [request, answer] of Object.entries(theirs.answers)) {
    if (isGood(answer) && /^[^<]/.test(answer.body) && isGood(ours.answers?.[request] ?? {}))
      t.equal(ours.answers[request].body, answer.body, `${name}: the text for ${request}`);
  }
}

t.setTimeout(1_100_000);
t.jobs = 6;
for (const file of readdirSync(FOLDER)) {
  t.test(file, { timeout: 600_000 }, async (t) => {
    const command = [...OWN_NAMESPACES, 'sh', '-ec', SET_UP, process.execPath, OBSERVE, join(FOLDER, file)];
    const { original, apilb, failovers } = JSON.parse(await run('unshare', command, { timeoutMs: 590_000 }));
    if (!t.same([original.refused, apilb.refused], [undefined, undefined], 'both accept it')) return;

    const served = Object.keys(original.ports).filter(
      (name) => !apilb.log.includes(`:${name.split(' ')[1]} is not served`),
    );
    t.same(Object.keys(apilb.ports).sort(), served.sort(), 'the same addresses are open');
    for (const name of served) {
      const [theirs, ours = {}] = [original.ports[name], apilb.ports[name]];
      if (theirs.answers) {
        compareMonitor(t, name, theirs, ours, apilb.log);
        continue;
      }
      t.same(ours.admitted, theirs.admitted, `${name}: the same clients get in`);
      t.equal(ours.port, theirs.port, `${name}: it leads to port ${theirs.port}`);
      // Each program has its own hash, so a client that keeps to one server may keep to another.
      if (
        theirs.servers.length === 1 &&
        /source|stick on|hash /.test(readFileSync(join(FOLDER, file), 'utf8'))
      )
        t.equal(ours.servers?.length, 1, `${name}: a client keeps its server`);
      else t.same(ours.servers, theirs.servers, `${name}: a client reaches ${theirs.servers.join(', ')}`);
    }
    for (const { port, fault, leftBy } of failovers) {
      const outcome = leftBy === 'neither' ? 'keeps its clients under both' : 'loses its clients';
      t.not(leftBy, 'only the original', `port ${port}: a server that is ${fault} ${outcome}`);
    }
  });
}
