// floor-node PORT ADMIN_PORT BACKEND...: about the least that Node needs for this job, to show what the runtime
// alone costs at rest. It pipes to one backend and asks each for /readyz once a second. It judges no answer.
const http = require('node:http');
const net = require('node:net');
const tls = require('node:tls');

const [port, adminPort, ...addresses] = process.argv.slice(2);
const backends = addresses.map((address) => ({ host: '127.0.0.1', port: Number(address.split(':')[1]) }));

const probes = backends.map((backend) => tls.connect({ ...backend, rejectUnauthorized: false }).resume());
setInterval(
  () => probes.forEach((probe) => probe.write('GET /readyz HTTP/1.1\r\nHost: master\r\n\r\n')),
  1000,
);

http.createServer((request, response) => response.end()).listen(adminPort, '127.0.0.1');

net
  .createServer((client) => {
    const master = net.connect(backends[0]);
    client.on('error', () => master.destroy());
    master.on('error', () => client.destroy());
    client.pipe(master).pipe(client);
  })
  .listen({ host: '127.0.0.1', port: Number(port), backlog: 65535 });
