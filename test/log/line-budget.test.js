import t from 'tap';
import { LineBudget } from '../../src/log/line-budget.ts';

function setUp() {
  const clock = { ms: 0, now: () => clock.ms };
  return { clock, budget: new LineBudget(clock) };
}

t.test('a flood from ever new addresses gets ten lines a second, and the rest are counted', async (t) => {
  const { clock, budget } = setUp();
  let written = 0;
  for (; clock.ms < 100_000; clock.ms++) if (budget.take(`client ${clock.ms}`)) written++;
  t.equal(written, 1999);
  t.equal(budget.leftOut, 100_000 - written);
});

t.test("one address's flood doesn't hide another's line", async (t) => {
  const { clock, budget } = setUp();
  const others = [];
  for (; clock.ms < 100_000; clock.ms++) {
    budget.take('flood');
    if (clock.ms % 500 === 0) others.push(budget.take(`client ${clock.ms}`));
  }
  t.same(new Set(others), new Set([true]));
});
