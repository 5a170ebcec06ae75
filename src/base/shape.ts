import { safeParse, type ZodMiniType } from 'zod/mini';

/** Validates JSON that another process wrote. The error names the first field that is wrong. */
export function checkShape<Value>(shape: ZodMiniType<Value>, json: unknown): Value {
  const { success, data, error } = safeParse(shape, json);
  if (success) return data;
  throw new Error(`${error.issues[0]?.path.join('.') || 'its content'} is missing or malformed`);
}
