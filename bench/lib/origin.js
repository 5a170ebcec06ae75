// The server behind the proxies. `/N` answers with N bytes, and any other path with "ok". `/sliced/N` sends them
// a little at a time, so that its other requests don't wait behind megabytes.
import { mkdirSync, truncateSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { findProgram } from '../../test/e2e/lab/programs.js';
import { KIB, MIB } from './format.js';
import { startServer } from './place.js';

export const SIZES = { small: KIB, medium: 64 * KIB, large: 8 * MIB, endless: 1024 * MIB };

function nginxConfig(dir, ports, tls) {
  const temporary = ['client_body', 'proxy', 'fastcgi', 'uwsgi', 'scgi'];
  return `
    daemon off; master_process off; pid ${dir}/pid; error_log stderr;
    events { worker_connections 16000; }
    http {
      ${temporary.map((kind) => `${kind}_temp_path ${dir};`).join(' ')}
      access_log off; sendfile on; tcp_nopush on; open_file_cache max=8;
      keepalive_requests 1000000000; keepalive_timeout 1h; send_timeout 1h;
      server {
        ${ports.map((port) => `listen 127.0.0.1:${port} backlog=4096 ${tls ? 'ssl' : ''};`).join(' ')}
        ${tls ? `ssl_certificate ${tls.cert}; ssl_certificate_key ${tls.key}; ssl_protocols TLSv1.3;` : ''}
        location / { return 200 ok; }
        location = /${SIZES.small} { return 200 ${'x'.repeat(SIZES.small)}; }
        location /sliced/ { alias ${dir}/; sendfile_max_chunk 128k; }
        location ~ ^/[0-9]+$ { root ${dir}; }
      }
    }`;
}

/** One process on all of `ports`. `tls` is the paths {cert, key}. */
export function startOrigin(place, { ports, tls }) {
  if (!findProgram('nginx')) throw new Error('This benchmark needs nginx, as the server behind the proxies.');
  const log = `origin-${ports[0]}`;
  const started = { log, port: ports.at(-1) };
  const dir = join(place.dir, log);
  mkdirSync(dir, { recursive: true });
  for (const size of [SIZES.medium, SIZES.large, SIZES.endless]) {
    writeFileSync(join(dir, String(size)), Buffer.alloc(Math.min(size, SIZES.large), 'x'));
    truncateSync(join(dir, String(size)), size);
  }
  const config = join(dir, 'nginx.conf');
  writeFileSync(config, nginxConfig(dir, ports, tls));
  return startServer(place, [findProgram('nginx'), '-e', 'stderr', '-c', config], started);
}
