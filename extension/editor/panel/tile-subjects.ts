/** The call that the tile views start from, when no run has shown it. */
import * as vscode from 'vscode';
import { torchVersionIn } from '../../engine/client';
import { USUAL_LENGTH } from '../../model/tiles/types';
import type { TileSubject } from '../../protocol/tiles';
import { gpuSetting } from '../gpus';
import { flexCallAt } from '../../python/flex-call';
import { findInterpreter } from '../run/interpreter';

/** Without `offset`, typical values are used. */
export async function tileSubjectAt(uri?: vscode.Uri, offset?: number): Promise<TileSubject> {
  const document =
    uri && offset !== undefined ? await vscode.workspace.openTextDocument(uri) : undefined;
  const written = document && flexCallAt(document.getText(), offset ?? 0);
  const python = vscode.workspace.isTrusted ? await findInterpreter(uri) : undefined;
  const torch = python && (await torchVersionIn(python));
  const { options = {}, maxAutotune, hasBlockMask = true, hasUnreadOptions } = written ?? {};
  return {
    title: 'flex_attention',
    kernel: 'flex',
    figures: [],
    gpu: await gpuSetting(uri),
    place: document && {
      file: document.uri.fsPath,
      line: document.positionAt(offset ?? 0).line + 1,
    },
    call: {
      torch,
      dtype: 'bf16',
      qkDim: 128,
      vDim: 128,
      captured: [],
      options,
      maxAutotune,
      queries: USUAL_LENGTH,
      keys: USUAL_LENGTH,
      causal: hasBlockMask,
      blockSize: hasBlockMask ? [128, 128] : undefined,
    },
    remarks: hasUnreadOptions
      ? ["Some of the call's kernel_options are computed, and were not read."]
      : [],
  };
}
