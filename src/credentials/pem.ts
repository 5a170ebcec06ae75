import { createPrivateKey, X509Certificate } from 'node:crypto';
import { createSecureContext } from 'node:tls';
import { errorCode } from '../base/errors.ts';

export const MAX_FILE_BYTES = 1024 * 1024;

// These checks throw messages of their own, which name the origin and never quote the content.

/** The complete PEM blocks whose label ends in `label`, without stray white space. */
function blocks(text: string, label: string, origin: string): string[] {
  const found: string[] = [];
  let open: string[] | undefined;
  for (const line of text.split('\n').map((each) => each.trim())) {
    const marks = line.endsWith(`${label}-----`);
    if (marks && line.startsWith('-----BEGIN ')) open ??= [];
    if (line !== '') open?.push(line);
    if (open && marks && line.startsWith('-----END ')) {
      found.push(`${open.join('\n')}\n`);
      open = undefined;
    }
  }
  if (open) throw new Error(`${origin} ends in the middle of a ${label.toLowerCase()}`);
  if (found.length === 0) throw new Error(`${origin} holds no PEM ${label.toLowerCase()}`);
  return found;
}

/** The certificates in `text`, without any key that shares the file. */
export function certificates(text: string, origin: string): X509Certificate[] {
  return blocks(text, 'CERTIFICATE', origin).map((block) => {
    try {
      return new X509Certificate(block);
    } catch {
      throw new Error(`${origin} holds a damaged certificate`);
    }
  });
}

export interface Text {
  readonly text: string;
  readonly origin: string;
}

export function checkCa({ text, origin }: Text): { ca: string } {
  return { ca: certificates(text, origin).join('') };
}

export function checkPair(certText: Text, keyText: Text = certText): { cert: string; key: string } {
  const chain = certificates(certText.text, certText.origin);
  const [key = ''] = blocks(keyText.text, 'PRIVATE KEY', keyText.origin);
  let matches;
  try {
    // A secure context alone accepts a key of another type than the certificate's.
    matches = chain[0]?.checkPrivateKey(createPrivateKey(key));
  } catch {
    throw new Error(`${keyText.origin} holds a damaged or encrypted private key`);
  }
  if (!matches) throw new Error(`the key from ${keyText.origin} doesn't match ${certText.origin}`);
  const pair = { cert: chain.join(''), key };
  try {
    createSecureContext(pair);
  } catch (error) {
    throw new Error(`TLS won't use ${certText.origin} (${errorCode(error)})`, { cause: error });
  }
  return pair;
}

export function checkToken({ text, origin }: Text): { token: string } {
  const token = text.trim();
  if (token === '') throw new Error(`${origin} is empty`);
  // It goes into a header as it is.
  if (!/^[!-~]+$/.test(token))
    throw new Error(`${origin} must hold one token, with no spaces or line breaks`);
  return { token };
}
