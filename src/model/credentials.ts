/** What probes verify the masters against, and what is wrong with their files. */
export interface CredentialsStatus {
  /** Null if none is configured or found. `found` means that it is the node's own, which nobody named. */
  ca: { origin: string; found: boolean } | null;
  /** Configured files that are missing, damaged or can't be used, in words. */
  problems: string[];
}
