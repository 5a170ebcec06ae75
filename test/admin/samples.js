export const ago = (ms) => new Date(Date.now() - ms).toISOString();

export function backend(name, changes = {}) {
  return {
    name,
    address: `${name}.infra.local:6443`,
    resolved: ['127.0.0.1'],
    source: 'config',
    state: 'ready',
    reason: '/readyz answered 200',
    since: ago(0),
    outSince: null,
    drainedSince: null,
    silentSince: null,
    certificateExpiresAt: null,
    refusesNewConnections: false,
    connections: 0,
    connectionsTotal: 0,
    weight: 1,
    backup: false,
    drained: false,
    removed: false,
    bytes: { sent: 0, received: 0, spliced: 0 },
    probeMs: 2.5,
    ...changes,
  };
}

export function service(changes = {}) {
  return {
    ready: true,
    listen: ['127.0.0.1:6444'],
    connections: 0,
    maxConnections: 20_000,
    turningAway: null,
    backends: [backend('m1'), backend('m2')],
    drains: [],
    credentials: { ca: null, problems: [] },
    ...changes,
  };
}

export function sampleStatus(changes = {}) {
  return {
    ...service(),
    version: '1.2.3',
    engine: 'splice',
    engineFallback: null,
    spliceDegraded: null,
    startedAt: ago(0),
    phase: 'serving',
    phaseReason: null,
    waitingFor: [],
    admin: null,
    lastReload: null,
    lastGoodConfig: null,
    services: [],
    discovery: [],
    standbys: [],
    handingOver: [],
    abandoned: [],
    unresolved: [],
    configHash: '0123456789abcdef',
    clientAddress: null,
    clientLinesLeftOut: 0,
    stateDirHung: false,
    memory: { budgetBytes: 64 << 20, usedBytes: 0, stalled: 0, shed: 0, lastShedAt: null },
    ...changes,
  };
}
