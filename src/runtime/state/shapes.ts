// Schemas of the data that is both stored in the state directory and sent during a takeover.
import {
  array,
  boolean,
  enum as oneOf,
  looseObject,
  number,
  object,
  optional,
  record,
  refine,
  string,
} from 'zod/mini';
import type { DrainOrder } from '../../pool/drain-orders.ts';

const TIME = string().check(refine((text) => !Number.isNaN(Date.parse(text))));

/** The masters that are drained by command, for each service. */
export type Drains = Readonly<Record<string, readonly DrainOrder[]>>;

export const DRAINS = record(string(), array(object({ name: string(), since: TIME, until: optional(TIME) })));

export const MEMBER = looseObject({
  name: string(),
  host: string(),
  port: number(),
  addresses: array(string()),
  source: oneOf(['config', 'dns', 'kubernetes', 'cache']),
  weight: number(),
  backup: boolean(),
  drain: boolean(),
});
