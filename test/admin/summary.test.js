import t from 'tap';
import { formatTime } from '../../src/admin/format.ts';
import { summarize } from '../../src/admin/summary.ts';
import { ago, backend, sampleStatus, service } from './samples.js';

const DAY_MS = 86_400_000;
const summary = (changes) => summarize(sampleStatus(changes), Date.now());
/** `'ready down'` gives m1 and m2 in those states. */
const masters = (states, changes) =>
  states.split(' ').map((state, index) => backend(`m${index + 1}`, { state, ...changes }));
const outage = (states, changes) => ({ ready: false, backends: masters(states, changes) });
const join = (changes) => ({ services: [service({ name: 'join', ...changes })] });
const ALL = '2 of 2 masters usable';

t.test('the headline says whether the API can be reached, and what is wrong', async (t) => {
  const old = backend('old', { removed: true });
  for (const [changes, tone, headline] of [
    [{}, 'good', ALL],
    [{ backends: [...masters('ready unverified'), { ...old, state: 'down' }] }, 'good', ALL],
    [{ backends: masters('ready down unready') }, 'warn', '1 of 3 masters usable; m2 and m3 are out'],
    [
      { backends: masters('ready down down down down down') },
      'warn',
      '1 of 6 masters usable; m2, m3, m4 and 2 more are down',
    ],
    [
      { backends: [backend('m1'), backend('m2', { state: 'unready', refusesNewConnections: true })] },
      'warn',
      '1 of 2 masters usable; m2 is failing new connections',
    ],
    [outage('unknown down'), 'info', 'Checking the masters; 0 of 2 masters usable'],
    [
      outage('unready unready', { reachable: true }),
      'warn',
      'Traffic still passes, to unready masters; 0 of 2 masters usable',
    ],
    [outage('silent down'), 'bad', 'No master can be reached; 0 of 2 masters usable; m1 and m2 are out'],
    [outage('unready unready', { silentSince: ago(9000) }), 'bad', /^No master can be reached/],
    [outage('unready', { refusesNewConnections: true }), 'bad', /^No master can be reached/],
    [
      { ready: false, backends: [...masters('down'), { ...old, reachable: false }] },
      'bad',
      /^No master can be reached; 0 of 1 /,
    ],
    [{ ready: false, backends: [] }, 'bad', 'No master can be reached; 0 of 0 masters usable'],
    [{ phase: 'stopping', ready: false, connections: 1 }, 'bad', 'Stopping; 1 connection left'],
    [{ phase: 'standby', phaseReason: 'replaced' }, 'info', 'Standing by: replaced'],
    [{ phase: 'waiting' }, 'warn', 'Waiting to listen'],
    [join(), 'good', ALL],
    [join({ backends: masters('ready down') }), 'warn', `${ALL}; m2 is down for join`],
    [join(outage('down down')), 'warn', `${ALL}; no master can be reached for join`],
    [join(outage('unready', { reachable: true })), 'warn', `${ALL}; join has no usable master`],
    [
      {
        backends: masters('ready down'),
        ...join({ ready: false, backends: [backend('m2', { state: 'down' })] }),
      },
      'warn',
      '1 of 2 masters usable; m2 is down; no master can be reached for join',
    ],
    [
      join({ backends: [backend('m1', { drained: true }), backend('m2')] }),
      'warn',
      `${ALL}; m1 is drained for join`,
    ],
    [
      { backends: [backend('m1', { losesClients: true }), backend('m2')] },
      'warn',
      `${ALL}; m1 is losing clients`,
    ],
    [join({ listen: [], ready: false }), 'warn', `${ALL}; join is not listening`],
    [join({ turningAway: 'full' }), 'warn', `${ALL}; join is turning clients away`],
    [
      { backends: masters('ready down'), ...join({ backends: masters('ready down') }) },
      'warn',
      '1 of 2 masters usable; m2 is down',
    ],
  ]) {
    const result = summary(changes);
    t[typeof headline === 'string' ? 'equal' : 'match'](result.headline, headline);
    t.equal(result.tone, tone, result.headline);
  }
});

t.test('a healthy balancer has no notice, and each trouble has one with its cause', async (t) => {
  const memory = (lastShedAt) => ({ memory: { ...sampleStatus().memory, shed: 12, lastShedAt } });
  const discovery = (error) => ({
    discovery: [{ source: 'kubernetes', ok: !error, error, since: ago(90_000) }],
  });
  t.same(summary({ ...memory(ago(600_000)), ...discovery(null) }).notices, []);
  for (const [changes, brief, notice] of [
    [
      {
        lastGoodConfig: { savedAt: ago(7 * DAY_MS) },
        lastReload: { ok: false, at: ago(0), error: 'a typo' },
      },
      '; running on the last good config',
      { text: /saved at .* \(7d0h ago\)/, detail: 'a typo' },
    ],
    [
      discovery('403'),
      '; kubernetes discovery is failing',
      { text: /since .*\(1m3\ds ago\)/, detail: '403' },
    ],
    [memory(ago(1000)), '; shedding stalled connections', { text: /memory budget.*12/ }],
    [{ waitingFor: ['127.0.0.1:9345'] }, '', { tone: 'warn', text: '127.0.0.1:9345' }],
    [
      { credentials: { ca: null, problems: ["/ca.crt doesn't exist yet"] } },
      '',
      { text: /credentials/, detail: '/ca.crt' },
    ],
    [
      { backends: masters('ready ready', { certificateProblem: 'expired' }) },
      '',
      { text: /this node's clock and CA/ },
    ],
    [{ spliceDegraded: 'no pipes' }, '', { tone: 'warn', detail: 'no pipes' }],
    [
      { standbys: [{ pid: 7, version: '1.2.2', startedAt: ago(0) }] },
      '',
      { tone: 'info', text: /standby.*1.2.2/ },
    ],
  ]) {
    const { headline, notices } = summary(changes);
    t.equal(headline, ALL + brief);
    t.equal(notices.length, 1);
    t.match(notices[0], notice);
  }
});

t.test('the headline tells of a left address, a stale name, a hung disk and a handover', async (t) => {
  const unresolved = (addresses) => ({ unresolved: [{ name: 'm1.test', error: 'gone', addresses }] });
  for (const [changes, brief] of [
    [
      { abandoned: [{ address: '[::1]:6444', at: ago(0) }] },
      'no longer listening on [::1]:6444, which clients were using',
    ],
    [unresolved(['127.0.0.1']), 'm1.test has stopped resolving'],
    [{ stateDirHung: true }, "the state directory isn't answering"],
    [{ handingOver: [{ pid: 1, version: '1', connections: 7 }] }, 'a handover is under way'],
  ]) {
    t.has(summary(changes), { tone: 'warn', headline: `${ALL}; ${brief}` });
  }
  t.equal(summary(unresolved([])).headline, ALL);
  t.match(summary({ drains: [{ name: 'm1', until: ago(-1000) }] }).notices, [
    { text: /^The drain of m1 ends at/ },
  ]);
});

t.test('a master is dated from when it went out, was drained or fell silent', async (t) => {
  const describe = (changes) => summary({ backends: [backend('m1', changes)] }).masters[0];
  const out = { state: 'silent', outSince: ago(3_600_000), silentSince: ago(3_660_000) };
  const drained = { drained: true, drainedSince: ago(7_200_000) };
  t.match(describe(out), { times: [{ label: 'out since', time: '(1h0m ago)' }], reason: /^silent for 1h1m/ });
  t.match(describe(drained), { tone: 'warn', times: [{ label: 'drained since', time: '(2h0m ago)' }] });
  t.match(describe({ ...out, ...drained }).times, [{ label: 'out' }, { label: 'drained' }]);

  t.match(describe({ certificateExpiresAt: ago(-15 * DAY_MS) }), { tone: 'good', reason: /200$/ });
  t.match(describe({ certificateExpiresAt: ago(-3.5 * DAY_MS) }), { tone: 'warn', reason: 'expires in 3d1' });
  t.match(describe({ certificateProblem: 'it has expired' }), { reason: /; it has expired$/ });
  t.match(describe({ ...out, outSinceAtLeast: true }).times, [{ label: 'out at least since' }]);
  t.match(describe({ removed: true, since: ago(DAY_MS), removedSince: ago(3_600_000) }).times, [
    { label: 'removed since', time: '(1h0m ago)' },
  ]);
});

t.test('a time has its zone and its age, and its day unless that is today', async (t) => {
  process.env.TZ = 'America/New_York';
  const now = Date.parse('2026-03-01T05:00:30Z');
  t.equal(formatTime('2026-03-01T05:00:01Z', now), '00:00:01 EST (29s ago)');
  t.equal(formatTime('2026-03-01T04:59:00Z', now), 'Feb 28 23:59:00 EST (1m30s ago)');
});
