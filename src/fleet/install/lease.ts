// Allows one fleet install or uninstall at a time, and leaves no pod behind. The lease is a Job that starts nothing
// and owns the run's pods. The run keeps extending the Job's deadline. If the run dies, the deadline passes, and the
// cluster deletes the Job and the pods.
import { randomBytes } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { type Api, type Metadata, NAMESPACE, PODS, unless } from '../api.ts';
import type { PodObject } from '../nodes.ts';
import type { Fleet } from '../survey.ts';

export const LEASE_NAME = 'apilb-fleet';
export const AGENT_LABELS = { 'app.kubernetes.io/name': LEASE_NAME };

const JOBS = `/apis/batch/v1/namespaces/${NAMESPACE}/jobs`;
const JOB = `${JOBS}/${LEASE_NAME}`;
const RUN = 'apilb/run';
const RENEW_MS = 3000;
const LASTS_SECONDS = 60;
/** A lease that nobody has renewed for this long is a dead run's. */
const ABANDONED_MS = 15_000;

interface Job {
  metadata: Metadata;
  spec: { activeDeadlineSeconds: number };
}

export interface Lease {
  /** Tells this run's pods from an earlier one's. */
  readonly run: string;
  readonly owner: object;
  /** Whether it has lapsed, or another run has taken it. */
  readonly isLost: () => boolean;
  readonly release: () => Promise<void>;
}

/** If it is `busy`, its command gets time to finish, and the pod stays listed until then. */
export async function deletePod(api: Api, name: string, busy = true): Promise<void> {
  await api.send('DELETE', `${PODS}/${name}`, busy ? {} : { gracePeriodSeconds: 0 }).catch(unless(404));
}

/** The cluster would delete the pods too, but only while its controller manager runs. */
async function remove(api: Api, { metadata: { uid } }: Job): Promise<void> {
  const labelSelector = `${RUN}=${uid}`;
  for await (const { metadata } of api.list<PodObject>(PODS, { labelSelector }))
    await deletePod(api, metadata.name);
  await api
    .send('DELETE', JOB, { propagationPolicy: 'Background', preconditions: { uid } })
    .catch(unless(404))
    .catch(unless(409));
}

export const runLabel = ({ run }: Lease): object => ({ [RUN]: run });

async function create({ api, say }: Fleet, interrupted: AbortSignal): Promise<Job> {
  const mark = randomBytes(8).toString('hex');
  const template = {
    spec: { restartPolicy: 'Never', containers: [{ name: 'none', image: 'localhost/none' }] },
  };
  const job = {
    metadata: { name: LEASE_NAME, annotations: { [RUN]: mark } },
    spec: { parallelism: 0, activeDeadlineSeconds: LASTS_SECONDS, ttlSecondsAfterFinished: 0, template },
  };
  const read = (): Promise<Job | undefined> => api.get<Job>(JOB).catch(unless(404));
  for (;;) {
    const held = (await api.send<Job>('POST', JOBS, job).catch(unless(409))) ?? (await read());
    if (!held) continue;
    if (held.metadata.annotations?.[RUN] === mark) return held;
    say('Found the lease of another run. Waiting to see whether that is still going.');
    for (const end = performance.now() + ABANDONED_MS; performance.now() < end; await sleep(RENEW_MS / 3)) {
      interrupted.throwIfAborted();
      const now = await read();
      if (now?.metadata.uid !== held.metadata.uid) break;
      if (now.spec.activeDeadlineSeconds !== held.spec.activeDeadlineSeconds)
        throw new Error('nothing was changed, because another fleet install or uninstall is running');
    }
    await remove(api, held);
  }
}

export async function takeLease(fleet: Fleet, interrupted: AbortSignal): Promise<Lease> {
  const { api } = fleet;
  const job = await create(fleet, interrupted);
  const { uid } = job.metadata;
  const since = Date.now();
  let isLost = false;
  async function renew(): Promise<void> {
    const activeDeadlineSeconds = Math.ceil((Date.now() - since) / 1000) + LASTS_SECONDS;
    const held = await api.get<Job>(JOB).catch(unless(404));
    if (held?.metadata.uid === uid)
      await api.text('PATCH', JOB, { metadata: { uid }, spec: { activeDeadlineSeconds } });
    else isLost = true;
  }
  const timer = setInterval(() => void renew().catch(() => undefined), RENEW_MS);
  return {
    run: uid,
    owner: { apiVersion: 'batch/v1', kind: 'Job', name: LEASE_NAME, uid },
    isLost: () => isLost,
    release() {
      clearInterval(timer);
      return remove(api, job);
    },
  };
}
