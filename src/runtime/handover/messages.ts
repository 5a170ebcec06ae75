// What the processes on one state directory tell each other. Any two releases must understand one another, so
// fields and types are only ever added, a new field is optional, and a message of an unknown type is skipped.
import {
  array,
  boolean,
  enum as oneOf,
  literal,
  looseObject,
  nullable,
  number,
  object,
  optional,
  record,
  string,
  unknown,
  type infer as Infer,
} from 'zod/mini';
import { checkShape } from '../../base/shape.ts';
import { BACKEND_STATES } from '../../model/backend.ts';
import { DRAINS } from '../state/shapes.ts';

const ENDPOINT = { host: string(), port: number() };

const PRESENCE = object({
  /** Unique, and greater in a process that started later. It is in the name of the process's socket. */
  id: string(),
  pid: number(),
  version: string(),
  startedAt: string(),
  /** A digest of its version and its config. */
  build: string(),
  /** 0 until it decides to take over, and then one more than the highest that it knows of. The highest serves. */
  priority: number(),
  /** It accepts clients. */
  serving: boolean(),
  stopping: boolean(),
  /** Why it isn't serving. */
  reason: nullable(string()),
  /** The addresses that it couldn't bind, because some other process holds them. */
  waitingFor: array(object({ ...ENDPOINT, ipv6Only: boolean(), key: string() })),
  /** For each service, whether a current master is usable. Null while first probes are still out. */
  ready: record(string(), nullable(boolean())),
  /** The processes that it has seen die while they served. `at` is in milliseconds since 1970. */
  crashes: array(object({ id: string(), build: string(), at: number() })),
  connections: optional(number()),
});

const SOCKET = object({
  ...ENDPOINT,
  ipv6Only: boolean(),
  anyPortFor: optional(string()),
  activated: boolean(),
  key: optional(string()),
});

const EVIDENCE = looseObject({
  addresses: array(string()),
  port: number(),
  state: oneOf(BACKEND_STATES),
  since: number(),
  verdict: string(),
  reason: string(),
});

const SESSION = looseObject({
  /** Validated by the taker, once for each master and not for each session. */
  member: unknown(),
  target: object(ENDPOINT),
  phase: oneOf(['dialling', 'waiting', 'established']),
  firstFinished: optional(oneOf(['client', 'backend'])),
  ageMs: number(),
  attempts: number(),
  kept: optional(boolean()),
});

const REPLY = object({ type: oneOf(['accept', 'decline', 'commit', 'abort']), batch: number() });

const MESSAGES = {
  /**
   * A process's announcement of itself. When its listeners have changed it has `sockets`, with a descriptor for each.
   */
  presence: object({
    type: literal('presence'),
    presence: PRESENCE,
    drains: DRAINS,
    sockets: optional(array(SOCKET)),
  }),
  /** What a process that has stopped serving knows of each service's masters. */
  evidence: object({ type: literal('evidence'), pools: record(string(), array(EVIDENCE)) }),
  /** A batch of connections. `fds` is how many of the message's descriptors are that link's. */
  offer: object({
    type: literal('offer'),
    batch: number(),
    service: string(),
    sessions: array(object({ session: SESSION, link: unknown(), fds: number() })),
  }),
  accept: REPLY,
  decline: REPLY,
  commit: REPLY,
  abort: REPLY,
};

export type Presence = Infer<typeof PRESENCE>;
export type Message = Infer<(typeof MESSAGES)[keyof typeof MESSAGES]>;
export type Announcement = Infer<typeof MESSAGES.presence>;
export type Offer = Infer<typeof MESSAGES.offer>;
export type Reply = Infer<typeof REPLY>;

/** Nothing for an unknown type. Throws if a message of a known type is malformed. */
export function parseMessage(json: { type: string }): Message | undefined {
  if (!Object.hasOwn(MESSAGES, json.type)) return undefined;
  return checkShape<Message>(MESSAGES[json.type as keyof typeof MESSAGES], json);
}
