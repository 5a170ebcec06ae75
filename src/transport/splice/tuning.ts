import { FIRST_FLIGHT_BYTES, KEEPALIVE_IDLE_S } from '../transport.ts';

const KIB = 1024;

/** The numbers that the addon works by. A flow is one direction of one connection. */
export const TUNING = {
  /** The shared buffer. A read that fills it moves the flow to splicing. */
  copyBytes: 16 * KIB,
  flightBytes: FIRST_FLIGHT_BYTES,
  /** After this much, a flow goes to the back of the queue. */
  turnBytes: 256 * KIB,
  pipeBytes: 1024 * KIB,
  /** Pipes in all. A flow holds one only while bytes are in it, and copies when none is free. */
  pipes: 32,

  /** What a stalled flow may leave in its two sockets. */
  narrowReceiveBytes: 128 * KIB,
  narrowUnsentBytes: 16 * KIB,
  /** The same for the few flows that are moving bulk. */
  wideReceiveBytes: 1024 * KIB,
  wideUnsentBytes: 512 * KIB,
  wideFlows: 8,
  /** A flow asks to be wide each time it has spliced this much. */
  wideAfterBytes: 512 * KIB,
  /** A wide flow that has been quiet for this long gives way to another. */
  wideIdleMs: 1000,

  keepaliveIdleS: KEEPALIVE_IDLE_S,
  keepaliveIntervalS: 5,
  keepaliveCount: 4,

  /** Under steady traffic, how long to wait for more before going back to Node's event loop. */
  lingerMs: 5,
  /** And how long to stay away from it at most, besides that wait. */
  turnMs: 2,
};

export type Tuning = typeof TUNING;
