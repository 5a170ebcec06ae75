import { SIZES } from '../lib/origin.js';

/** `goal` and `limit` are for the splice engine's CPU a request, as a ratio to the best peer's. */
export const WORKLOADS = {
  small: { label: '1 KiB, 64 connections', size: SIZES.small, connections: 64, goal: 0.95, limit: 1.1 },
  single: { label: '1 KiB, 1 connection', size: SIZES.small, connections: 1, goal: 1, limit: 1.1 },
  medium: { label: '64 KiB, 16 connections', size: SIZES.medium, connections: 16, goal: 0.85, limit: 1.1 },
  bulk: { label: '8 MiB, 4 connections', size: SIZES.large, connections: 4, goal: 0.95, limit: 1.1 },
  connect: {
    label: 'New connections, 32 at a time',
    size: SIZES.small,
    connections: 32,
    reconnect: true,
    goal: 1,
    limit: 1.2,
  },
};

/** Over all workloads together, each peer should need this many times the splice engine's CPU. */
export const OVERALL_GOAL = 1.2;
