import type { JSX } from 'preact';
import { useMemo } from 'preact/hooks';
import { formatError, formatNumber } from '../../extension/model/format';
import { describeHead } from '../../extension/model/heads';
import { GRADIENT_ROLES, QKV_GRADIENTS } from '../../extension/model/roles';
import type {
  GradientPicture,
  HeadPicture,
  HeadRequest,
  KeptCall,
} from '../../extension/protocol/heatmap';
import type { ResultName } from '../../extension/protocol/kernel-tests';
import type { Report } from '../../extension/protocol/report';
import { TENSOR_NAMES } from '../../extension/text/names';
import { LogCheckbox, optionsOf, Radios } from '../controls';
import { Failure } from '../failure';
import { usePicture } from '../pictures';
import { Remarks } from '../remarks';
import { useKept } from '../kept';
import { type Layer, unpack } from './cells';
import { Heatmap, LAYER_NAMES } from './heatmap';
import { markIn } from './marks';

const MAY_DIFFER =
  'This call is not the plain attention that the replay computes, so a difference is no fault in itself.';
const WRONG_RESULTS = ['wrong-output', 'wrong-gradient'];
const LAYERS = ['measured', 'replayed', 'error'] as const;

interface Props {
  report: Report;
  call: KeptCall;
  request: HeadRequest;
  role: ResultName;
  onRole: (role: ResultName) => void;
}

export function GradientView(props: Props): JSX.Element {
  const { report, call, request, role: chosenRole, onRole } = props;
  const isBlamed = report.findings.some(
    ({ code, evidence }) => WRONG_RESULTS.includes(code) && evidence.call === call.call,
  );
  const [chosenLayer, setLayer] = useKept<Layer>(
    'heatmap layer',
    call.state === 'wrong' || isBlamed ? 'error' : 'measured',
  );
  const [isLog, setIsLog] = useKept('heatmap log', false);
  const { picture, failure, isLoading, retry } = usePicture('gradients', request);

  const output = call.hasOutput ? (['out'] as const) : [];
  const available = [...output, ...GRADIENT_ROLES].filter((each) =>
    picture ? picture.gradients[each] : each !== 'dbias',
  );
  const listed = [...output, ...(available.includes('dbias') ? GRADIENT_ROLES : QKV_GRADIENTS)];
  const layerNames = { ...LAYER_NAMES, ...(report.kernel && { measured: 'Kernel' }) };
  const nameOf = (each: ResultName): string => (each === 'out' ? 'Output' : TENSOR_NAMES[each]);
  const role = available.includes(chosenRole) ? chosenRole : (available.at(0) ?? chosenRole);
  const gradient = picture?.gradients[role];
  const matrix = useMemo(() => gradient && unpack(gradient, !picture.lacksDropout), [gradient]);
  const layers = LAYERS.filter((each) => !matrix || matrix.layers[each]);
  const layer = layers.includes(chosenLayer) ? chosenLayer : layers[0];
  const values = matrix?.layers[layer];
  const axis = role === 'dk' || role === 'dv' ? 'keys' : 'queries';
  const mark = picture && markIn(call, picture.request);
  const sinkCaption = picture && call.sinkCaptions?.[picture.request.head];
  const isExcused =
    picture?.deviates && !report.findings.some(({ evidence }) => evidence.call === call.call);

  return (
    <div aria-busy={isLoading}>
      <div class="toolbar">
        <Radios
          label="Result"
          value={role}
          options={optionsOf(listed, nameOf, available)}
          onChange={onRole}
        />
        <Radios
          label="Show"
          value={layer}
          options={optionsOf(LAYERS, (each) => layerNames[each], layers)}
          onChange={setLayer}
        />
        <LogCheckbox checked={isLog} onChange={setIsLog} />
        {isLoading && <vscode-progress-ring aria-label="Replaying" />}
      </div>
      <Failure failure={failure} retry={retry} />
      {picture && (
        <div class={isLoading ? 'stale' : ''}>
          {sinkCaption && <p class="caption">{sinkCaption}</p>}
          {gradient && matrix && values ? (
            <>
              <p class={`caption ${gradient.state}`}>
                {caption(nameOf(role), gradient, picture, call, report)}
              </p>
              <Heatmap
                matrix={matrix}
                layer={layer}
                values={values}
                isLog={isLog}
                name={TENSOR_NAMES[role]}
                rowsAre={axis === 'keys' ? 'key' : 'query'}
                tokens={picture.tokens?.[axis]}
                markedRow={mark?.axis === axis ? mark.index : undefined}
                layerNames={layerNames}
                columnsAre={role === 'dbias' ? 'key' : 'head dimension'}
              />
            </>
          ) : (
            <p class="caption">This head has no results to show.</p>
          )}
          <Remarks of={[...(isExcused ? [MAY_DIFFER] : []), ...picture.remarks]} />
        </div>
      )}
    </div>
  );
}

function caption(
  name: string,
  gradient: GradientPicture,
  { request, replayedBy }: HeadPicture,
  { cutAt }: KeptCall,
  { engine }: Report,
): string {
  const { state, error, plainError, norms } = gradient;
  const subject = `${name} of ${describeHead(request, cutAt)}`;
  const replay =
    replayedBy === 'engine' && engine.kind === 'dawn'
      ? 'the float32 replay on Dawn'
      : 'the float64 replay';
  if (state === 'nonfinite')
    return `${subject} holds NaN or Inf.${replayedBy ? ` Choose Replay for what it should hold, from ${replay}.` : ''}`;
  if (gradient.measured === undefined) return `${subject}, from ${replay}.`;
  if (norms) {
    const verdicts = {
      agrees: ', which is harmless rounding',
      wrong: ', which is too much',
      'not-compared': '',
    };
    const error =
      norms.error === 0
        ? 'so has the measured one'
        : `its error one of ${formatNumber(norms.error)}${verdicts[state]}`;
    return `${subject} has a norm of ${formatNumber(norms.replay)} in ${replay}, and ${error}.`;
  }
  if (error === undefined) return `${subject}.`;
  if (state === 'agrees') return `${subject} agrees with ${replay}, within ${formatError(error)}.`;
  const plain =
    plainError === undefined
      ? ''
      : ` (a plain softmax of float32 scores: ${formatError(plainError)})`;
  return `${subject} ${state === 'wrong' ? 'is wrong: it differs' : 'differs'} from ${replay} by ${formatError(error)}${plain}.`;
}
