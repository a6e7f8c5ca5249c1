import type { JSX } from 'preact';
import { useState } from 'preact/hooks';
import type { Both, ErrorPattern, RunComparison } from '../../extension/protocol/comparison';
import { describeSite } from '../../extension/text/comparison';
import { TENSOR_NAMES } from '../../extension/text/names';
import { optionsOf, Radios } from '../controls';
import { ErrorBars } from './error-bars';

const AXES = [
  ['byHead', 'head'],
  ['byPosition', 'position'],
  ['byDimension', 'dimension'],
] as const;

interface LayersProps {
  comparison: RunComparison;
  onChoose: (calls: Both<number>) => void;
}

export function ErrorByLayer({ comparison, onChoose }: LayersProps): JSX.Element | null {
  const { layers = [], outputs = [], sites, first } = comparison;
  const measured = layers.filter(({ out }) => out !== undefined);
  const own = outputs.filter(({ kind }) => kind === 'output');
  const output = own.find(({ agrees }) => !agrees) ?? own.at(-1);
  const errors = [...measured.map(({ out = 0 }) => out), ...(output ? [output.relative] : [])];
  if (errors.length < 2) return null;
  const nameOf = (index: number): string => {
    const layer = measured.at(index);
    return layer
      ? `${describeSite(sites[layer.site].sides[0])} (call ${layer.calls[0]})`
      : "the model's output";
  };
  const differing = measured.findIndex(({ calls }) => calls.join() === first?.calls.join());
  return (
    <section aria-label="Error by layer">
      <ErrorBars
        title="Error of attention's output by layer, on a log scale"
        errors={errors}
        nameOf={nameOf}
        isLog
        marked={first?.stage === 'model-output' ? measured.length : differing}
        onChoose={(index) => {
          if (index < measured.length) onChoose(measured[index].calls);
        }}
      />
    </section>
  );
}

export function ErrorPatterns({ patterns }: { patterns: ErrorPattern[] }): JSX.Element | null {
  const [tensor, setTensor] = useState(patterns.at(0)?.tensor ?? 'out');
  const pattern = patterns.find((each) => each.tensor === tensor);
  if (!pattern) return null;
  const tensors = patterns.map((each) => each.tensor);
  return (
    <section aria-label="Error in the first call that differs">
      <div class="toolbar">
        <Radios
          label="In the first call that differs, the error of"
          value={tensor}
          options={optionsOf(tensors, (each) => TENSOR_NAMES[each])}
          onChange={setTensor}
        />
      </div>
      <div class="patterns">
        {AXES.map(([key, axis]) => (
          <ErrorBars
            title={`By ${axis}`}
            errors={pattern[key]}
            nameOf={(index) => `${axis} ${index}`}
          />
        ))}
      </div>
    </section>
  );
}
