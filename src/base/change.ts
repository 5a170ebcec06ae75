/**
 * The second half of an all-or-nothing reload. Whatever could fail has been done; the caller calls
 * exactly one of these, and neither throws.
 */
export interface PreparedChange {
  commit(): void;
  /** Leaves everything as it was before the change was prepared. */
  abort(): Promise<void>;
}

/** Runs the steps in order and makes one change of them. If a step rejects, the earlier ones are undone. */
export async function prepareAll(steps: readonly (() => Promise<PreparedChange>)[]): Promise<PreparedChange> {
  const changes: PreparedChange[] = [];
  const abort = async (): Promise<void> => {
    for (const change of changes.reverse()) await change.abort();
  };
  try {
    for (const step of steps) changes.push(await step());
  } catch (error) {
    await abort();
    throw error;
  }
  return { commit: () => changes.forEach((change) => change.commit()), abort };
}

/** Runs asynchronous jobs one at a time, in order, whether or not the earlier ones failed. */
export class SerialQueue {
  #last: Promise<unknown> = Promise.resolve();

  run<Result>(job: () => Promise<Result>): Promise<Result> {
    return (this.#last = this.#last.then(job, job));
  }
}
