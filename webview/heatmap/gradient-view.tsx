import type { JSX } from 'preact';
import { useEffect, useMemo, useState } from 'preact/hooks';
import { formatError } from '../../extension/model/format';
import {
  GRADIENT_ROLES,
  type GradientPicture,
  type HeadPicture,
  type HeadRequest,
  type KeptCall,
  TENSOR_NAMES,
} from '../../extension/protocol/heatmap';
import type { Report } from '../../extension/protocol/report';
import { Checkbox, Dropdown, Radios } from '../controls';
import { listen, send } from '../host';
import { type Layer, unpack } from './cells';
import { Heatmap, LAYER_NAMES } from './heatmap';

const STATES: Record<KeptCall['state'], string> = {
  nonfinite: 'NaN or Inf',
  wrong: 'wrong',
  agrees: 'agrees',
  'not-compared': 'not compared',
};

interface Props {
  report: Report;
  calls: KeptCall[];
  call: KeptCall;
  onCall: (call: KeptCall) => void;
}

export function GradientView({ report, calls, call, onCall }: Props): JSX.Element {
  // A choice belongs to its call: another call opens on its own worst head.
  const [choice, setChoice] = useState({ call, ...call.worst });
  const selection = choice.call === call ? choice : { call, ...call.worst };
  const { sample, head } = selection;
  const [chosenLayer, setLayer] = useState<Layer>(call.state === 'wrong' ? 'error' : 'measured');
  const [isLog, setIsLog] = useState(false);
  const { picture, failure, isLoading } = useHead({ call: call.call, sample, head });

  const available = GRADIENT_ROLES.filter((each) => !picture || picture.gradients[each]);
  const role = available.includes(selection.role) ? selection.role : available[0];
  const gradient = picture?.gradients[role];
  const matrix = useMemo(() => gradient && unpack(gradient), [gradient]);
  const hasReplay = !gradient || gradient.replayed !== undefined;
  const layer = hasReplay ? chosenLayer : 'measured';
  const numbers = (count: number): { value: number; text: string }[] =>
    Array.from({ length: count }, (_, value) => ({ value, text: String(value) }));
  const choose = (change: Partial<typeof choice>): void => {
    setChoice({ ...selection, ...change });
  };

  return (
    <section aria-label="Gradient heatmap" aria-busy={isLoading}>
      <div class="toolbar">
        <Dropdown
          label="Call"
          value={calls.indexOf(call)}
          options={calls.map(({ site, step, state }, value) => {
            const { module, line } = report.calls[site];
            return { value, text: `Step ${step}: ${STATES[state]} (${module ?? `line ${line}`})` };
          })}
          onChange={(index) => {
            onCall(calls[index]);
          }}
        />
        <Dropdown
          label="Sample"
          value={sample}
          options={numbers(call.samples)}
          onChange={(value) => {
            choose({ sample: value });
          }}
        />
        <Dropdown
          label="Head"
          value={head}
          options={numbers(call.heads)}
          onChange={(value) => {
            choose({ head: value });
          }}
        />
      </div>
      <div class="toolbar">
        <Radios
          label="Gradient"
          value={role}
          options={GRADIENT_ROLES.map((value) => ({
            value,
            text: TENSOR_NAMES[value],
            disabled: !available.includes(value),
          }))}
          onChange={(value) => {
            choose({ role: value });
          }}
        />
        <Radios
          label="Show"
          value={layer}
          options={(['measured', 'replayed', 'error'] as const).map((value) => ({
            value,
            text: LAYER_NAMES[value],
            disabled: value !== 'measured' && !hasReplay,
          }))}
          onChange={setLayer}
        />
        <Checkbox
          label="Log"
          title="Colours on a logarithmic scale, six decades each way"
          checked={isLog}
          onChange={setIsLog}
        />
        {isLoading && <vscode-progress-ring aria-label="Replaying" />}
      </div>
      {failure && <p class="card warning">{failure}</p>}
      {picture && gradient && matrix && (
        <div class={isLoading ? 'stale' : ''}>
          <p class={`caption ${gradient.state}`}>
            {caption(TENSOR_NAMES[role], gradient, picture, report)}
          </p>
          <Heatmap
            matrix={matrix}
            layer={layer}
            isLog={isLog}
            name={TENSOR_NAMES[role]}
            rowsAre={role === 'dq' ? 'query' : 'key'}
          />
          {picture.remarks.map((remark) => (
            <p class="remark">{remark}</p>
          ))}
        </div>
      )}
    </section>
  );
}

function caption(
  name: string,
  gradient: GradientPicture,
  { request, replayedBy }: HeadPicture,
  { engine }: Report,
): string {
  const { state, error, plainError, underNoise } = gradient;
  const subject = `${name} of sample ${request.sample}, head ${request.head}`;
  const replay =
    replayedBy === 'engine' && engine.kind === 'dawn'
      ? 'the float32 replay on Dawn'
      : 'the float64 replay';
  if (state === 'nonfinite')
    return `${subject} holds NaN or Inf.${replayedBy ? ` Choose Replay for what it should hold, from ${replay}.` : ''}`;
  if (error === undefined) return `${subject}.`;
  if (underNoise) {
    const verdict =
      state === 'agrees'
        ? 'within rounding of it'
        : `${formatError(error)} of what rounding allows`;
    return `${subject} is close to zero in ${replay}, and its error is ${verdict}.`;
  }
  if (state === 'agrees') return `${subject} agrees with ${replay}, within ${formatError(error)}.`;
  const plain =
    plainError === undefined
      ? ''
      : ` (a plain softmax of float32 scores: ${formatError(plainError)})`;
  return `${subject} ${state === 'wrong' ? 'is wrong: it differs' : 'differs'} from ${replay} by ${formatError(error)}${plain}.`;
}

/** The last picture stays while the next is on its way, so that the page does not jump. */
function useHead(request: HeadRequest): {
  picture?: HeadPicture;
  failure?: string;
  isLoading: boolean;
} {
  const keyOf = ({ call, sample, head }: HeadRequest): string => [call, sample, head].join();
  const key = keyOf(request);
  const [answer, setAnswer] = useState<{ key?: string; picture?: HeadPicture; failure?: string }>(
    {},
  );
  useEffect(() => {
    send({ type: 'get-head', request });
    return listen((message) => {
      if (message.type === 'head' && keyOf(message.picture.request) === key)
        setAnswer({ key, picture: message.picture });
      if (message.type === 'head-failed' && keyOf(message.request) === key)
        setAnswer({ key, failure: message.message });
    });
  }, [key]);
  return { ...answer, isLoading: answer.key !== key };
}
