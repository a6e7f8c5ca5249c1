/** Asks the paused program about its tensors. The probe's paused/questions.py answers. */
import { mkdtemp, readFile, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { usage } from '../../common/problems';
import type { PausedTensor } from '../../protocol/paused';
import { requireTrust } from '../engines';
import { pythonString } from '../python-literal';
import type { PausedFrame } from './frame';

export type Axes = 'heads-first' | 'sequence-first';

export interface SavedCall {
  causal?: boolean;
  corner?: 'top-left' | 'bottom-right';
  scale?: number;
  hasDropout: boolean;
  hasLearnedMask?: boolean;
  autocast?: string;
}

export type Variable = Pick<PausedTensor, 'dtype' | 'shape'> & { name: string };

export class Questions {
  constructor(
    private readonly dist: string,
    private readonly frame: PausedFrame,
  ) {}

  tensor(expression: string, at?: number[]): Promise<PausedTensor> {
    return this.ask(`${expression} cannot be shown`, { about: 'tensor', at }, [expression]);
  }

  /** The frame's own variables that are tensors. */
  variables(): Promise<Variable[]> {
    const all = '__import__("builtins").locals()';
    return this.ask('The variables cannot be listed', { about: 'variables' }, [all]);
  }

  /** `call` has an expression for q, k and v, in that order, and for the options that are given. */
  saveCall(file: string, call: Record<string, string>, axes: Axes): Promise<SavedCall> {
    const request = { about: 'call', file, axes, names: Object.keys(call) };
    return this.ask('The call cannot be replayed', request, Object.values(call));
  }

  private async ask<T>(failure: string, request: object, expressions: string[]): Promise<T> {
    requireTrust();
    const folder = await mkdtemp(join(tmpdir(), 'attnscope-'));
    try {
      const reply = join(folder, 'reply.json');
      const entry = pythonString(join(this.dist, 'probe', 'attnscope', 'paused', 'entry.py'));
      const values = [
        pythonString(JSON.stringify({ ...request, reply })),
        ...expressions.map((each) => `(${each})`),
      ];
      const raised = await this.frame.evaluate(
        `__import__("runpy").run_path(${entry})["answer"](${values.join(', ')})`,
      );
      if (raised && /entry\.py'|reply\.json'/.test(raised))
        throw usage(
          `${failure}: the program runs on another machine, or in a container.`,
          'Open its folder there, with Remote SSH or Dev Containers, and debug it from that window.',
        );
      const text = await readFile(reply, 'utf8').catch(() => undefined);
      const { answer, refused = raised ?? 'the debugger gave no answer' } = JSON.parse(
        text ?? '{}',
      ) as { answer?: T; refused?: string };
      if (answer === undefined) throw usage(`${failure}: ${refused.replace(/\.$/, '')}.`, '');
      return answer;
    } finally {
      await rm(folder, { recursive: true, force: true });
    }
  }
}
