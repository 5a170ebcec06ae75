// The obvious proxy in Node, as a yardstick for the stream engine: pipe-proxy.js PORT HOST:PORT
import { connect, createServer } from 'node:net';

const [host, port] = process.argv[3].split(':');
const options = { allowHalfOpen: true, noDelay: true };

createServer(options, (client) => {
  const backend = connect({ ...options, host, port: Number(port) });
  client.on('error', () => backend.destroy()).pipe(backend);
  backend.on('error', () => client.destroy()).pipe(client);
}).listen(Number(process.argv[2]), '127.0.0.1');
