/** "Try this fix": runs the script with a finding's edit made in a copy, and then offers to apply it. */
import * as vscode from 'vscode';
import { usage } from '../../common/problems';
import type { Finding } from '../../protocol/report';
import type { Trial } from '../../protocol/trial';
import { beforeAndAfter, describeTrial, formatTrial } from '../../text/trial';
import { type Feature, registerCommands, type Services } from '../feature';
import { plainText } from '../plain-text';
import type { Result } from '../results/result';
import { prepare } from './prepare';

export const trialCommand: Feature = (services) =>
  registerCommands({
    tryFix: (subject?: vscode.Uri, index = 0) =>
      tryFix(services, services.results.required(subject), index),
  });

async function tryFix(
  { checks, engines, output, resultPanel, results }: Services,
  result: Result,
  index: number,
): Promise<Trial | undefined> {
  const finding = result.report.findings.at(index);
  if (!finding) throw usage('That finding is no longer there.', 'Check again.');
  const { request } = result;
  if (!request || !result.canRunAgain)
    throw usage(
      'A fix can be tried only on a finished run of the code as it is now.',
      'Check the script, and then try the fix.',
    );
  const prepared = await prepare('fix', result, finding);
  if ('declined' in prepared)
    throw usage(
      `The edit cannot be made safely, because ${prepared.declined}.`,
      finding.fix.summary,
    );
  const { title, document, splices } = prepared;
  const original = document.getText();
  const [{ applied }, { trialRequest }, { fixAfter, judgeTrial }] = await Promise.all([
    import('../../fixes'),
    import('../../fixes/trial/copy'),
    import('../../fixes/trial/judge'),
  ]);
  const { file } = finding.fix.edit?.at ?? finding;
  const copy = { title, file, original, edited: applied(original, splices) };
  const second = await checks.trial(
    finding,
    title,
    trialRequest(request, finding, copy, engines.trialStore),
  );
  if (second.report.problem?.code === 'cancelled') return undefined;
  const trial = judgeTrial(finding, copy, result, second);
  finding.fix = fixAfter(finding, trial);
  output.append(`\n${formatTrial(finding, trial)}`);
  results.touch();
  await resultPanel.show(result, { finding: index });
  void announce(result, index, finding, trial);
  return trial;
}

/** Apply works the edit out again, on the text as it is by then. */
async function announce(
  { uri }: Result,
  index: number,
  finding: Finding,
  trial: Trial,
): Promise<void> {
  const rows = beforeAndAfter(finding, trial).map(([label, text]) => `${label}: ${text}.`);
  const text = plainText([describeTrial(trial), ...rows].join(' '));
  if (trial.outcome !== 'passed') {
    if (await vscode.window.showWarningMessage(text, 'Show Output'))
      await vscode.commands.executeCommand('attnscope.showOutput');
  } else if (await vscode.window.showInformationMessage(text, 'Apply'))
    await vscode.commands.executeCommand('attnscope.applyFix', uri, index);
}
