export type Check =
  | 'config'
  | 'engine'
  | 'descriptors'
  | 'port'
  | 'credentials'
  | 'name'
  | 'loop'
  | 'reach'
  | 'ready'
  | 'certificate'
  | 'ca'
  | 'discovery'
  | 'bypass'
  | 'client-address'
  | 'intercept';

export interface Finding {
  /** An error stops traffic or a master from being used. A warning is a weakness, or trouble to come. */
  readonly level: 'ok' | 'warning' | 'error';
  readonly check: Check;
  /** A backend's name, a config key, or `host`. */
  readonly subject: string;
  readonly message: string;
  /** Present unless the level is `ok`. */
  readonly remedy?: string;
}

export interface Reporter {
  readonly ok: (message: string) => Finding;
  readonly warning: (message: string, remedy: string) => Finding;
  readonly error: (message: string, remedy: string) => Finding;
}

/** Makes the findings of one check about one subject. */
export function about(check: Check, subject: string): Reporter {
  return {
    ok: (message) => ({ level: 'ok', check, subject, message }),
    warning: (message, remedy) => ({ level: 'warning', check, subject, message, remedy }),
    error: (message, remedy) => ({ level: 'error', check, subject, message, remedy }),
  };
}
