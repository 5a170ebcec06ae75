// crio.js SOCKET: answers as CRI-O does when it is asked for its config. It runs no pods.
import { createServer } from 'node:http';

const CONFIG = `[crio]
  root = "/var/lib/containers/other"
  runroot = "/run/containers/other"
  storage_driver = "vfs"
  [crio.image]
    pinned_images = ["localhost/theirs:1"]
  [crio.runtime.runtimes.crun]
    runtime_root = "/run/crun"
`;

createServer(({ url }, response) => response.end(url === '/config' ? CONFIG : '')).listen(process.argv[2]);
