/** Runs inside the extension host, whose `vscode` object it shares with the extension. */
import assert from 'node:assert/strict';
import { existsSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { setTimeout as delay } from 'node:timers/promises';
import Mocha from 'mocha';
import * as vscode from 'vscode';
import type { ExplanationReport } from '../../extension/protocol/explanation';
import type { Report } from '../../extension/protocol/report';
import { isRunning } from '../support/processes';

const file = (name: string) => vscode.Uri.joinPath(vscode.workspace.workspaceFolders![0].uri, name);
const check = (name: string) =>
  vscode.commands.executeCommand<Report | undefined>('attnscope.check', file(name));
const configure = (name: string, value: unknown) =>
  vscode.workspace
    .getConfiguration('attnscope')
    .update(name, value, vscode.ConfigurationTarget.Workspace);

async function lensesOf(name: string): Promise<string[]> {
  await vscode.window.showTextDocument(file(name), { viewColumn: vscode.ViewColumn.One });
  const lenses = await vscode.commands.executeCommand<vscode.CodeLens[]>(
    'vscode.executeCodeLensProvider',
    file(name),
  );
  return lenses.map(
    ({ range, command }) => `${range.start.line + 1} ${command?.title.replace('\u00a0', ' ')}`,
  );
}

async function until(condition: () => boolean): Promise<void> {
  while (!condition()) await delay(50);
}

// Test mode refuses real dialogs, so these stand in for the user. The browser tests click them.
const user = {
  questions: [] as string[],
  errors: [] as string[],
  offers: [] as string[][],
  answer: 'Run' as string | undefined,
};
Object.assign(vscode.window, {
  showWarningMessage: async (text: string, { detail }: { detail: string }) => (
    user.questions.push(`${text} ${detail}`),
    user.answer
  ),
  showErrorMessage: async (text: string) => void user.errors.push(text),
  showQuickPick: async (items: Promise<vscode.QuickPickItem[]>) => (
    user.offers.push((await items).map(({ label }) => label)),
    (await items)[0]
  ),
});

async function startEndless() {
  rmSync(file('.cache/pids.json').fsPath, { force: true });
  await configure('env', { XDG_CACHE_HOME: file('.cache').fsPath });
  const running = check('endless.py');
  await until(() => existsSync(file('.cache/pids.json').fsPath));
  await configure('env', undefined);
  const pids: Record<string, number> = JSON.parse(
    readFileSync(file('.cache/pids.json').fsPath, 'utf8'),
  );
  return { running, pids };
}

const TESTS: Record<string, () => Promise<void>> = {
  async 'lenses stand on backward() and on the attention call'() {
    await vscode.extensions.getExtension('attnscope.attnscope')!.activate();
    assert.deepEqual(await lensesOf('bug.py'), [
      '18 Check backward pass',
      '30 Check backward pass',
      '30 Watch until it fails',
    ]);
  },

  async 'declining the warning runs nothing'() {
    user.answer = undefined;
    assert.equal(await check('bug.py'), undefined);
    assert.match(
      user.questions[0],
      /really runs bug\.py.*50 steps.*sets aside.*checkpoints and logging/,
    );
    user.answer = 'Run';
  },

  async 'a fault reaches the Problems panel, the lenses and the heatmap'() {
    await configure('pythonPath', process.env.ATTNSCOPE_PYTHON);
    assert.equal((await check('bug.py'))?.engine.kind, 'dawn');
    const [diagnostic, ...others] = vscode.languages.getDiagnostics(file('bug.py'));
    assert.deepEqual(
      [(diagnostic.code as { value: string }).value, diagnostic.range.start.line + 1, others],
      ['logit-range', 18, []],
    );
    assert.match(
      diagnostic.message,
      /wrong from step 0.*\nFix \(verified\): As a stopgap.*norm_first/,
    );
    assert.match(
      (await lensesOf('bug.py'))[4],
      /^30 \$\(error\) logit-range in block\.self_attn: gradients are wrong from step 0/,
    );
    await until(() =>
      vscode.window.tabGroups.all.some(({ tabs }) =>
        tabs.some(({ label }) => label === 'Attnscope: bug.py'),
      ),
    );
  },

  async 'a hover gives shapes, strides and dtype'() {
    const [{ contents }] = await vscode.commands.executeCommand<vscode.Hover[]>(
      'vscode.executeHoverProvider',
      file('bug.py'),
      new vscode.Position(17, 12),
    );
    const { value } = contents[0] as vscode.MarkdownString;
    assert.match(value, /q +float32 +\[8, 2, 24, 128\] +strides \(\d+, 128, \d+, 1\)/);
  },

  async 'a finding follows its line through an edit, and undoing it clears the mark'() {
    const shown = () => {
      const [{ range, message }] = vscode.languages.getDiagnostics(file('bug.py'));
      return `${range.start.line + 1} ${message}`;
    };
    const editor = await vscode.window.showTextDocument(file('bug.py'), {
      viewColumn: vscode.ViewColumn.One,
    });
    const before = shown();
    await editor.edit((edit) => edit.insert(new vscode.Position(0, 0), '# one\n# two\n'));
    assert.equal(shown(), before.replace('18 ', '20 Before your edit: '));
    await editor.edit((edit) => edit.delete(new vscode.Range(0, 0, 2, 0)));
    assert.equal(shown(), before);
  },

  async 'a selection is explained alone, by its line in the file'() {
    const content =
      'RuntimeError: No available kernel.\n\nderivative for aten::narrow is not implemented';
    const editor = await vscode.window.showTextDocument(
      await vscode.workspace.openTextDocument({ content }),
    );
    const explained = async () => {
      const { errors } = await vscode.commands.executeCommand<ExplanationReport>(
        'attnscope.explain',
        editor.document.uri,
      );
      return errors.map(({ logLine }) => logLine);
    };
    assert.deepEqual(await explained(), [1, 3]);
    editor.selection = new vscode.Selection(2, 0, 2, 80);
    assert.deepEqual(await explained(), [3]);
  },

  async 'every command of the manifest is there'() {
    const { commands } =
      vscode.extensions.getExtension('attnscope.attnscope')!.packageJSON.contributes;
    const known = await vscode.commands.getCommands();
    assert.deepEqual(
      commands.filter(({ command }: vscode.Command) => !known.includes(command)),
      [],
    );
  },

  async 'the repaired script is clean, for the steps that are set, with no second warning'() {
    await configure('steps', 4);
    user.questions.length = 0;
    await check('fixed.py');
    assert.deepEqual([vscode.languages.getDiagnostics(file('fixed.py')), user.questions], [[], []]);
    const lenses = await lensesOf('fixed.py');
    assert.match(lenses[1], /^18 \$\(pass\) Within .* of the replay/);
    assert.equal(
      lenses[4],
      '30 $(pass) No fault found in 4 steps; gradients compared in 1 of 4 calls',
    );
  },

  async 'an edit dates the verdict, and Check Again saves and runs it'() {
    const edit = new vscode.WorkspaceEdit();
    edit.insert(
      file('fixed.py'),
      new vscode.Position(0, 0),
      'raise ValueError("[x](command:evil) $(zap)")\n',
    );
    await vscode.workspace.applyEdit(edit);
    const dated = await lensesOf('fixed.py');
    assert.match(dated[1], /^19 \$\(history\) Before your edit: Within /);
    assert.deepEqual(dated.slice(2), [
      '31 Check backward pass',
      '31 Watch until it fails',
      '31 $(history) Before your edit: No fault found in 4 steps; gradients compared in 1 of 4 calls',
    ]);
    const again = await vscode.commands.executeCommand<Report>('attnscope.checkAgain');
    assert.equal(again.problem?.code, 'script-failed');
    for (const shown of [user.errors.at(-1)!, (await lensesOf('fixed.py')).at(-1)!]) {
      assert.ok(shown.includes('[x]\u200b(command:evil) $\u200b(zap)'), shown);
    }
  },

  async 'a model file asks for its entry script once, the importer first'() {
    for (let time = 0; time < 2; time++)
      assert.equal((await check('layers/model.py'))?.findings[0].code, 'mask-meaning');
    assert.deepEqual(
      user.offers.map((labels) => labels[0]),
      ['train.py'],
    );
    assert.equal(
      vscode.languages.getDiagnostics(file('layers/model.py'))[0].range.start.line + 1,
      6,
    );
  },

  async 'a change on disk to a module that is not open dates the verdict, until it is undone'() {
    const helper = file('layers/sizes.py').fsPath;
    const original = readFileSync(helper);
    const becomes = async (lens: RegExp) => {
      while (!lens.test((await lensesOf('sized.py')).at(-1)!)) await delay(100);
    };
    const report = await check('sized.py');
    assert.deepEqual(report?.setAside?.written, [file('sized.pt').fsPath]);
    assert.equal(existsSync(file('sized.pt').fsPath), false);
    await becomes(/\$\(pass\)/);
    for (const change of [() => writeFileSync(helper, 'LENGTH = 9\n'), () => rmSync(helper)]) {
      change();
      await becomes(/Before your edit/);
      writeFileSync(helper, original);
      await becomes(/\$\(pass\)/);
    }

    // The script itself makes the change here, once it has imported the module.
    await configure('write', true);
    await check('sized.py');
    await configure('write', undefined);
    assert.match((await lensesOf('sized.py')).at(-1)!, /Before your edit/);
    writeFileSync(helper, original);
    await becomes(/\$\(pass\)/);
  },

  async 'an open panel keeps its capture from being pruned, with no engine'() {
    const { capture } = (await check('broken.py'))!;
    await vscode.commands.executeCommand('attnscope.showResults', file('broken.py'));
    const readers = () => readdirSync(capture!).filter((name) => name.startsWith('.reader-'));
    assert.deepEqual(
      readers().map((name) => JSON.parse(readFileSync(`${capture}/${name}`, 'utf8')).pid),
      [process.pid],
    );
    await vscode.commands.executeCommand('workbench.action.closeAllEditors');
    await until(() => readers().length === 0);
  },

  async 'a syntax error is one message, on its line'() {
    user.errors.length = 0;
    await check('broken.py');
    assert.equal(user.errors.length, 1);
    assert.equal(vscode.languages.getDiagnostics(file('broken.py'))[0].range.start.line + 1, 2);
    assert.match(
      (await lensesOf('broken.py'))[2],
      /Could not check: The script has a syntax error/,
    );
  },

  async 'Cancel ends the script and its worker, and a second check waits its turn'() {
    const { running, pids } = await startEndless();
    assert.match((await lensesOf('endless.py'))[0], /Cancel/);
    assert.equal(await check('bug.py'), undefined);
    assert.match(user.errors.at(-1)!, /endless\.py is still being checked/);
    await vscode.commands.executeCommand('attnscope.cancel');
    assert.equal((await running)?.problem?.code, 'cancelled');
    await until(() => !Object.values(pids).some(isRunning));
  },

  async 'a killed engine is reported, and its capture can be opened'() {
    const { running, pids } = await startEndless();
    process.kill(pids.engine, 'SIGKILL');
    const { capture, verdict } = (await running)!;
    assert.equal(verdict, 'unchecked');
    assert.match(user.errors.at(-1)!, /The engine stopped unexpectedly/);
    const opened = await vscode.commands.executeCommand<Report>(
      'attnscope.openCapture',
      vscode.Uri.file(capture!),
    );
    assert.equal(opened.calls[0].count, 1);
  },

  async 'an unknown GPU in the settings is named, and nothing runs'() {
    await configure('gpu', 'a1000');
    const report = await check('fixed.py');
    await configure('gpu', undefined);
    assert.equal(report, undefined);
    assert.match(user.errors.at(-1)!, /unknown GPU, "a1000"/);
  },

  async 'a wrong interpreter is named'() {
    await configure('pythonPath', '${workspaceFolder}/.venv/bin/python');
    assert.equal((await check('bug.py'))?.problem?.code, 'no-python');
    assert.ok(user.errors.at(-1)!.startsWith(`${file('.venv/bin/python').fsPath} was not found`));
    assert.deepEqual(vscode.languages.getDiagnostics(file('bug.py')), []);
  },

  async 'the engine setting selects the reference, and Clear empties the Problems panel'() {
    await configure('engine', 'cpu');
    assert.equal(
      (await vscode.commands.executeCommand<Report>('attnscope.doctor')).engine.kind,
      'cpu',
    );
    await vscode.commands.executeCommand('attnscope.clear');
    assert.deepEqual(vscode.languages.getDiagnostics(file('layers/model.py')), []);
  },
};

export function run(): Promise<void> {
  const mocha = new Mocha({ timeout: 120_000, color: false });
  for (const [name, test] of Object.entries(TESTS)) mocha.suite.addTest(new Mocha.Test(name, test));
  return new Promise((resolve, reject) => {
    mocha.run((failures) =>
      failures ? reject(new Error(`${failures} editor tests failed`)) : resolve(),
    );
  });
}
