import t from 'tap';
import { locateControl, locateStatus } from '../../src/remote/locate.ts';
import { loopback } from './harness.js';

const DEFAULT_SOCKETS = ['/var/lib/apilb/control.sock'];
const BAD_USAGE = { code: 'APILB_CONFIG' };

const folder = t.testdir({
  'both.yaml': 'backends: [m1]\nadmin: { listen: "0.0.0.0:7000", socket: c.sock }',
  'plain.yaml': 'backends: [m1]',
  'state.yaml': 'bakends: []\nstateDir: state',
  'broken.yaml': 'stateDir: state\nbackends: [m1',
  'off.yaml': 'backends: [m1]\nadmin: { listen: off, socket: c.sock }',
  'mistaken.yaml': 'bakends: []\nadmin: { socket: c.sock }',
  'bad-admin.yaml': 'backends: [m1]\nadmin: { sokcet: c.sock }',
});
const socket = `${folder}/c.sock`;
const file = (name) => ({ config: `${folder}/${name}.yaml` });

t.test('flags come first, then the config, then the defaults', async (t) => {
  t.same(await locateStatus({}), [loopback(6445), ...DEFAULT_SOCKETS]);
  t.same(await locateStatus(file('plain')), [loopback(6445)]);
  t.same(await locateStatus(file('both')), [loopback(7000), socket]);
  t.same(await locateStatus(file('off')), [socket]);
  t.same(await locateStatus({ ...file('both'), adminListen: '7001' }), [loopback(7001)]);
  t.same(await locateStatus({ ...file('both'), controlSocket: '/s' }), ['/s']);
  t.same(await locateStatus({ adminListen: '7001', controlSocket: '/s' }), [loopback(7001), '/s']);

  t.same(await locateControl({}), DEFAULT_SOCKETS);
  t.same(await locateControl(file('plain')), DEFAULT_SOCKETS);
  t.same(await locateControl(file('both')), [socket]);
  t.same(await locateControl({ ...file('both'), controlSocket: '/s' }), ['/s']);
});

t.test('the state directory, by flag or in the config, leads to the control socket', async (t) => {
  t.same(await locateStatus({ stateDir: '/state' }), ['/state/control.sock']);
  t.same(await locateStatus(file('state')), [loopback(6445), `${folder}/state/control.sock`]);
  t.same(await locateControl({ stateDir: '/state' }), ['/state/control.sock']);
  t.same(await locateControl(file('state')), [`${folder}/state/control.sock`]);
  t.same(await locateControl({ ...file('both'), stateDir: '/state' }), [socket]);
});

t.test("a file that doesn't parse still leads to its state directory", async (t) => {
  t.same(await locateStatus(file('broken')), [`${folder}/state/control.sock`]);
  t.same(await locateControl({ ...file('missing'), stateDir: '/state' }), ['/state/control.sock']);
  t.same(await locateControl({ ...file('missing'), controlSocket: '/s' }), ['/s']);
});

t.test('only a mistake in the admin section stops a command', async (t) => {
  t.same(await locateControl(file('mistaken')), [socket]);
  await t.rejects(locateControl(file('bad-admin')), { ...BAD_USAGE, message: /bad-admin.yaml:2.*socket/ });
  await t.rejects(locateStatus(file('missing')), BAD_USAGE);
});

t.test('flags that lead nowhere are bad usage, and never fall back to a default', async (t) => {
  await t.rejects(locateStatus({ adminListen: 'x y' }), { ...BAD_USAGE, message: /--admin-listen/ });
  await t.rejects(locateStatus({ adminListen: 'off', controlSocket: 'off' }), BAD_USAGE);
  await t.rejects(locateControl({ controlSocket: 'off' }), BAD_USAGE);
  await t.rejects(locateControl({ adminListen: '7001' }), { ...BAD_USAGE, message: /read-only/ });
});
