/** `%%attnscope` in a real kernel, and `check` and `watch` on saved notebooks. */
import { existsSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { attnscope, project, PYTHON, TEST_ENV, WITHOUT_DAWN } from '../support/cli';
import { ROOT } from '../support/files';
import { type Message, startKernel } from '../support/jupyter/kernel';
import { CELLS, JUPYTER, kernelLaunch, notebookOf } from '../support/jupyter/setup';

describe('%%attnscope', () => {
  const folder = project();
  let kernel: ReturnType<typeof startKernel>;

  async function run(code: string, onMessage?: (message: Message) => void) {
    const messages: Message[] = [];
    const { content } = await kernel.execute(code, true, (message) => {
      messages.push(message);
      onMessage?.(message);
    });
    const dataOf = (kind: string) => messages.find(({ type }) => type === kind)?.content.data;
    return {
      status: content.status,
      prompt: `In[${content.execution_count}]`,
      error: `${content.ename}: ${content.evalue}`,
      printed: messages.map(({ content }) => content.text ?? '').join(''),
      value: dataOf('execute_result')?.['text/plain'],
      report: dataOf('display_data')?.['text/plain'] ?? '',
      html: dataOf('display_data')?.['text/html'],
    };
  }
  const check = (body: string, options = '') => run(`%%attnscope --text ${options}\n${body}`);

  beforeAll(async () => {
    const PYTHONPATH = [JUPYTER, join(ROOT, 'dist', 'probe')].join(delimiter);
    kernel = startKernel(
      kernelLaunch(folder, { ...TEST_ENV, ...WITHOUT_DAWN, PYTHONPATH }),
      folder,
    );
    await run(
      `${CELLS.imports}\nfrom torch.nn.functional import scaled_dot_product_attention as attend`,
    );
    await run('%load_ext attnscope');
  });
  afterAll(() => kernel.close());

  test('finds a leak in an earlier cell, shows pictures, and changes no number', async () => {
    const { prompt } = await run(CELLS.model);
    await run(
      `torch.manual_seed(1)\n${CELLS.build}\n${CELLS.train}\nplain = loss.item(), torch.rand(1).item()`,
    );
    await run(`torch.manual_seed(1)\n${CELLS.build}`);
    const checked = await run(`%%attnscope\n${CELLS.train}\nopen("saved.txt", "w").close()\nstep`);
    expect(checked.report).toContain(`${prompt}:12: warning [leak]`);
    expect(checked.report).toContain(`at ${prompt}:14: 3 calls`);
    expect(checked).toMatchObject({ status: 'ok', printed: 'trained 3 steps\n', value: '2' });
    expect(checked.html).toMatch(
      /<iframe [^>]*sandbox="allow-scripts"[^>]*srcdoc="&lt;!doctype html/,
    );
    expect((await run('plain == (loss.item(), torch.rand(1).item())')).value).toBe('True');
    expect(existsSync(join(folder, 'saved.txt'))).toBe(true);
  });

  test('is clean once the model is defined again, and stops after --steps', async () => {
    await run(CELLS.model.replace('(2, 2)', '(4, 0)'));
    await run(CELLS.build);
    const { report, printed, status } = await check(CELLS.train, '--steps 2');
    expect(report).toMatch(/^No fault found/);
    expect(report).toContain('Held: predictions do not depend on later tokens');
    expect(printed).toBe(
      'attnscope: stopped the cell after step 2, so the rest of it did not run.\n',
    );
    expect(status).toBe('ok');
  });

  test("another model's optimizer is no part of the run", async () => {
    await run('model = Writer()');
    const { report } = await check(
      'for _ in range(2):\n    text = torch.randint(50, (4, 21))\n    F.cross_entropy(model(text[:, :-1]).mT, text[:, 1:]).backward()',
    );
    expect(report).toMatch(/^No fault found[^]*Watched 2 steps/);
  });

  test('sees functions that were imported or captured before, under %%time', async () => {
    const made = await run(
      'from torch._C._nn import scaled_dot_product_attention as _s\ndef early(q, f=getattr(_s, "__wrapped__", _s)):\n    return f(q, q, q)',
    );
    const { report, prompt } = await check(
      '%%time\n\nq = torch.randn(1, 2, 8, 8, requires_grad=True)\n%time x = 1\n(attend(q, q, q) + early(q)).sum().backward()',
    );
    expect(report).toContain(`at ${prompt}:6: 1 call, gradients of 1 compared`);
    expect(report).toContain(`at ${made.prompt}:3: 1 call, gradients of 1 compared`);
  });

  test('stops at the first NaN, before the optimizer takes it', async () => {
    const { report, prompt, error } =
      await check(`w = nn.Parameter(torch.randn(1, 4, 8)); sgd = torch.optim.SGD([w], lr=1)
scores = (w @ w.mT).masked_fill(torch.ones(4, 4, dtype=torch.bool).triu(), -torch.inf)
(scores.softmax(-1) @ w).sum().backward()
sgd.step()`);
    expect(report).toMatch(
      new RegExp(`^${prompt.replace(/[[\]]/g, '\\$&')}:[34]: error \\[masked-row\\]`),
    );
    expect(error).toContain('stopped the cell at its first NaN or Inf');
    expect((await run('bool(w.isfinite().all())')).value).toBe('True');
  });

  test.each([
    ['', 3],
    ['%%capture\n', 4],
  ])('an exception is never clean: %j', async (magic, line) => {
    const { report, prompt } = await check(`${magic}attend(q, q, q).sum().backward()\n1 / 0`);
    expect(report).toContain(`Could not check: ${prompt}:${line}: `);
    expect(report).toContain('ZeroDivisionError');
  });

  test('an interrupt leaves a report, and the kernel as it was', async () => {
    const body =
      'import time\nattend(q, q, q).sum().backward()\nprint("waiting", flush=True)\ntime.sleep(120)';
    const { report, error } = await run(`%%attnscope --text --watch\n${body}`, ({ type }) => {
      if (type === 'stream') kernel.interrupt();
    });
    expect(report).toContain('until it was stopped');
    expect(error).toMatch(/^KeyboardInterrupt/);
    const state = 'torch.is_anomaly_enabled(), torch.overrides._get_current_function_mode_stack()';
    expect((await run(state)).value).toBe('(False, [])');
  });

  test('with no engine it says what was recorded, and what to do', async () => {
    await run('%env ATTNSCOPE_CLI=missing.js');
    const { report, prompt } = await check('attend(q, q, q).sum().backward()');
    expect(report).toMatch(
      /^Not diagnosed, so this is no verdict\. ATTNSCOPE_CLI names missing\.js/,
    );
    expect(report).toMatch(/attnscope report .*attnscope-captures/);
    expect(report).toContain(`at ${prompt}:2: 1 call`);
  });

  test.each([
    ['--steps 0', 'ran = 1', 'it must be above 0'],
    ['--out .', 'ran = 1', 'is not empty'],
    ['', 'ran = 1\nawait ran', 'top-level await'],
  ])('refuses %j %j without running it', async (options, body, message) => {
    expect((await check(body, options)).error).toContain(message);
    expect((await run('"ran" in globals()')).value).toBe('False');
  });
});

describe.concurrent('a saved notebook', () => {
  const env = { PYTHONPATH: JUPYTER, ...WITHOUT_DAWN };
  const run = (command: string, content: string | Buffer, files = {}) => {
    const folder = project({ 'lab/my run.ipynb': content, ...files });
    const args = [command, '--json', '--python', PYTHON, 'lab/my run.ipynb'];
    return attnscope(args, folder, env).then((outcome) => ({ outcome, lab: join(folder, 'lab') }));
  };

  test('with a BOM, CRLF and magics, names its cells and sets its writes aside', async () => {
    const cells = [
      '# A writer',
      `%load_ext attnscope\n%env WORDS=50\n${CELLS.imports}\nfrom beside import ready\nlisted = !echo $WORDS\nassert listed == ["50"]`,
      CELLS.model,
      '%%writefile notes.txt\nnot Python',
      `%%attnscope\n${CELLS.build}`,
      `%%time\n${CELLS.train}`,
    ];
    const saved = notebookOf(cells.map((cell) => cell.replaceAll('\n', '\r\n')));
    const { outcome, lab } = await run('check', `\ufeff${saved.replaceAll('\n', '\r\n')}`, {
      'lab/beside.py': 'ready = 1',
    });
    const model = `${join(lab, 'my run.ipynb')}:cell 3`;
    expect(outcome.report.problem).toBeUndefined();
    expect(outcome.report.findings).toMatchObject([{ code: 'leak', file: model, line: 12 }]);
    expect(outcome.report.calls).toMatchObject([{ file: model, line: 14, count: 3 }]);
    expect(existsSync(join(lab, 'notes.txt'))).toBe(false);
  });

  test('in nbformat 3 is watched, and its exception names the cell', async () => {
    const cells = [
      'import torch\nq = torch.randn(1, 1, 4, 4, requires_grad=True)',
      'torch.nn.functional.scaled_dot_product_attention(q, q, q).sum().backward()\nmissing',
      'print("went on")',
    ];
    const worksheets = [{ cells: cells.map((input) => ({ cell_type: 'code', input })) }];
    const { outcome, lab } = await run(
      'watch',
      JSON.stringify({ nbformat: 3, metadata: {}, worksheets }),
    );
    expect(outcome.report.problem).toMatchObject({
      file: `${join(lab, 'my run.ipynb')}:cell 2`,
      line: 2,
    });
    expect(outcome.report.problem?.message).toContain('at step 1 with NameError');
    expect(outcome.stderr).not.toContain('went on');
    expect(outcome.status).toBe(2);
  });

  test('a non-Python one is refused', async () => {
    const { outcome } = await run(
      'check',
      notebookOf(['x <- 1'], { kernelspec: { language: 'R' } }),
    );
    expect(outcome.report.problem).toMatchObject({
      code: 'no-script',
      message: 'my run.ipynb is a notebook for R, not for Python.',
    });
  });
});
