// Configs for HAProxy and nginx: one thread, TCP mode, no logging, and otherwise their own defaults.
import { existsSync } from 'node:fs';

const MAX_CONNECTIONS = 6000;
const NGINX_STREAM_MODULE = ['/usr/lib/nginx/modules', '/usr/lib64/nginx/modules']
  .map((dir) => `${dir}/ngx_stream_module.so`)
  .find(existsSync);

export function haproxyConfig({ global = [], proxy = [], server = '' }, setup) {
  const { host, port, backends, balance, allow, drained = [] } = setup;
  return [
    'global',
    'nbthread 1',
    `maxconn ${MAX_CONNECTIONS}`,
    ...global,
    'defaults',
    'mode tcp',
    'timeout connect 5s',
    'timeout client 1h',
    'timeout server 1h',
    'listen apiservers',
    `bind ${host}:${port}`,
    `balance ${balance === 'first' ? 'first' : 'roundrobin'}`,
    allow ? `tcp-request connection reject unless { src 127.0.0.0/8 ${allow} }` : '',
    ...proxy,
    ...backends.map(
      (address, i) =>
        `server m${i + 1} ${address} check ${server} ${drained.includes(address) ? 'weight 0' : ''}`,
    ),
    '',
  ].join('\n');
}

export function nginxConfig(directives, { host, port, backends, file }) {
  return `
    ${NGINX_STREAM_MODULE ? `load_module ${NGINX_STREAM_MODULE};` : ''}
    daemon off; master_process off; pid ${file}.pid; error_log stderr;
    events { worker_connections ${2 * MAX_CONNECTIONS}; }
    stream {
      upstream apiservers { ${backends.map((address) => `server ${address};`).join(' ')} }
      server { listen ${host}:${port}; proxy_pass apiservers; ${directives} }
    }`;
}
