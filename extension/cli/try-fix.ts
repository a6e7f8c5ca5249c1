/** `check --try-fix`, which runs the script again with an edit made in a copy. */
import type { EngineClient } from '../engine/client';
import { applied } from '../fixes';
import { type Copy, trialRequest } from '../fixes/trial/copy';
import { fixAfter, judgeTrial, notTried } from '../fixes/trial/judge';
import { cellIn } from '../model/cells';
import type { Edit } from '../protocol/edits';
import type { CheckRequest } from '../protocol/check-request';
import type { Diagnosis } from '../protocol/engine-messages';
import { plain } from '../text/terminal';
import { editOnDisk } from './fix-diffs';

/** Tries the first finding that has an edit, and notes the outcome in its `fix`. */
export async function tryFirstFix(
  engine: EngineClient,
  request: CheckRequest,
  diagnosis: Diagnosis,
  store: string,
): Promise<void> {
  const { findings } = diagnosis.report;
  const finding = findings.find(({ fix }) => fix.edit) ?? findings.at(0);
  if (!finding) return;
  const { edit } = finding.fix;
  const copy = edit ? copyWith(edit) : { declined: 'no finding has an edit' };
  if ('declined' in copy) {
    finding.fix = fixAfter(finding, notTried(copy.declined));
    return;
  }
  process.stderr.write(plain(`attnscope: running the script again, to try a fix: ${copy.title}.`));
  const second = await engine.diagnose('check', trialRequest(request, finding, copy, store));
  finding.fix = fixAfter(finding, judgeTrial(finding, copy, diagnosis, second));
}

function copyWith(edit: Edit): Copy | { declined: string } {
  if (cellIn(edit.at.file)) return { declined: "a notebook's cell cannot be run as a copy" };
  const outcome = editOnDisk(edit, false);
  if ('declined' in outcome) return outcome;
  const { title, original, splices } = outcome;
  return { title, file: edit.at.file, original, edited: applied(original, splices) };
}
