// A stand-in for Konnectivity's agent: it dials until it holds a connection to every server, and hangs up on one that it has.
import { once } from 'node:events';
import t from 'tap';
import { parse } from 'yaml';
import { startBalancer } from '../support/balancer.js';
import { codeBlocks } from '../support/manual.js';
import { dial, serve } from '../support/sockets.js';
import { until } from '../support/wait.js';

const SERVERS_OWN_PORTS = [8132, 8133, 8134];
const recipes = codeBlocks('cluster.md', 'yaml').flatMap((text) => parse(text).services?.konnectivity ?? []);

t.test("on the masters, the recipe takes none of the server's ports", async (t) => {
  t.equal(recipes.length, 2);
  t.notOk(SERVERS_OWN_PORTS.includes(Number(recipes[0].listen.split(':')[1])));
});

for (const recipe of recipes) {
  t.test(
    `an agent at ${recipe.listen} reaches every server, although one has the fewest connections`,
    async (t) => {
      const servers = await Promise.all(
        ['a', 'b', 'c'].map((id) => serve(t, (socket) => socket.resume().write(id))),
      );
      const backends = servers.map(({ address }) => address);
      const balancer = await startBalancer(t, {
        backends: [(await serve(t, (socket) => socket.destroy())).address],
        services: { konnectivity: { ...recipe, listen: 0, backends } },
      });
      const service = () => balancer.status().services[0];
      await until(() => service().backends.every(({ state }) => state === 'ready'));
      async function connect() {
        const socket = await dial(t, Number(service().listen[0].split(':').at(-1)));
        return [String(await once(socket, 'data')), socket];
      }
      async function hangUp(socket) {
        const open = service().connections;
        socket.resetAndDestroy();
        await until(() => service().connections < open);
      }

      // Other agents are connected, and then one server restarts.
      const others = [];
      for (let count = 0; count < 9; count++) others.push(await connect());
      for (const [id, socket] of others) if (id === 'c') await hangUp(socket);

      const held = new Set();
      for (let dials = 0; dials < 6; dials++) {
        const [id, socket] = await connect();
        if (held.has(id)) await hangUp(socket);
        held.add(id);
      }
      t.same([...held].sort(), ['a', 'b', 'c']);
    },
  );
}
