import { execFileSync } from 'node:child_process';
import { existsSync, readFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import { describe, test } from 'vitest';
import { attnscope, project, PYTHON } from '../support/cli';
import { checked } from '../support/engine';
import { caseFile, listCases, ROOT, withXformers } from '../support/files';

describe.concurrent.each(listCases())('%s', (name) => {
  const label = JSON.parse(caseFile(`${name}/case.json`));
  const run = (script: string) =>
    checked(caseFile(`${name}/${script}`), { env: label.needs ? withXformers() : {} });

  if (label.cause) {
    test(`bug.py is named ${label.cause}, once, on Dawn`, async ({ expect }) => {
      const { status, report } = await run('bug.py');
      expect(status).toBe(label.severity === 'note' ? 0 : 1);
      expect(report.findings.map(({ code, file }) => [code, basename(file)])).toEqual([
        [label.cause, 'train.py'],
      ]);
      expect(label.lines).toContain(report.findings[0].line);
      if (label.symptom !== 'crash') expect(report.findings[0].evidence.figures).not.toEqual([]);
      expect(existsSync(join(ROOT, report.findings[0].docs))).toBe(true);
      expect(report.engine.kind).toBe('dawn');
    });
  }

  test('fixed.py raises no alarm', async ({ expect }) => {
    const { status, report } = await run('fixed.py');
    expect([status, report.findings]).toEqual([label.exit ?? 0, []]);
  });
});

describe.concurrent('the main job', () => {
  const bug = caseFile('logit-growth/bug.py');

  test('says when the gradients go wrong and why, the same on Dawn and on the reference', async ({
    expect,
  }) => {
    const folder = project({ 'train.py': bug });
    const losses = execFileSync(PYTHON, ['train.py'], {
      cwd: folder,
      encoding: 'utf8',
      env: { ...process.env, OMP_NUM_THREADS: '1' },
    }).split('\n');
    const nanStep = losses.findIndex((line) => line.endsWith('nan')) - 1;
    const { report, stderr } = await attnscope(
      ['check', '--json', '--python', PYTHON, 'train.py'],
      folder,
    );
    expect(report.findings[0].message).toMatch(
      new RegExp(
        `^block.self_attn: gradients are wrong from step 0 and NaN at step ${nanStep}, although the inputs are finite. ` +
          'Scores reach [\\d.]+e\\d, where float32 steps by \\d+, so backward cannot rebuild the softmax.$',
      ),
    );
    expect(stderr.trim().split('\n')).toEqual(losses.slice(0, nanStep));
    expect(report.coverage).toMatchObject({ steps: nanStep + 1, stoppedAt: 'nonfinite' });
    expect(report.engine).toMatchObject({
      kind: 'dawn',
      headsOnGpu: expect.toSatisfy((heads) => heads >= 32),
    });

    const again = await attnscope(['report', '--json', report.capture!], folder, {
      ATTNSCOPE_ENGINE: 'cpu',
    });
    expect([again.status, again.report.engine.kind]).toEqual([1, 'cpu']);
    expect(again.report.findings).toEqual(report.findings);
  });

  test('the stopgap that it suggests works', async ({ expect }) => {
    const { status } = await checked(
      `import torch; torch.backends.cuda.enable_flash_sdp(False)\n${bug}`,
      { steps: 6 },
    );
    expect(status).toBe(0);
  });

  test('the boolean mask that masked-row suggests works', async ({ expect }) => {
    const { status, report } = await checked(
      caseFile('chat-left-padding/bug.py').replace('attn_mask=bias', 'attn_mask=allowed'),
    );
    expect([status, report.coverage.sites[0].compared]).toEqual([0, 'gradients']);
  });

  test('the bundled example is faulty, and clean once standardised', async ({ expect }) => {
    const example = readFileSync(join(ROOT, 'examples', 'unscaled_sensors.py'), 'utf8');
    expect((await checked(example)).report.findings).toMatchObject([{ code: 'logit-range' }]);
    expect(
      (await checked(example.replace('STANDARDISE = False', 'STANDARDISE = True'))).status,
    ).toBe(0);
  });
});
