/** A script that makes one captured call again, with nothing but PyTorch. */
import { nameOf } from '../analysis/read/places';
import type { Call } from '../capture/capture';
import { TENSOR_FILE } from '../common/constants';
import { describeException } from '../compare-runs/messages';
import { shortPlace } from '../model/format';
import type { Reproducer } from '../protocol/reproducer';
import { TENSOR_NAMES } from '../text/names';
import { definition, kernelSlot, plainCall, sdpaCall, writtenCall } from './attention';
import { numbersCheck, raisingCheck } from './checks';
import { limitsOf } from './limits';
import { nestingOf } from './nested';
import { comment, lines } from './python';
import { inputsOf, needsKernel, type Subject, type Symptom } from './subject';
import { type Storage, tensorsOf } from './tensors';

/** Fills the first two lines, so that no captured text can act as Python's encoding comment. */
const DOCSTRING = `"""One attention call from a training run, with its real tensors and strides. Needs only PyTorch.

Exits with 1 if the fault shows, 0 if it does not, and 2 if the call cannot be made here.
"""`;

const LOAD = `def load(name, dtype, start):
    """A storage's elements from \`start\` on. Earlier ones are zeros."""
    with (Path(__file__).parent / "${TENSOR_FILE}").open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        begin, end = header[name]["data_offsets"]
        file.seek(begin, 1)
        values = torch.frombuffer(bytearray(file.read(end - begin)), dtype=dtype)
    return torch.cat([values.new_zeros(start), values]).to(DEVICE)`;

const EXCEPT_HOOK = `def give_up(*error):
    """Python's own status for an exception is 1, which here means the fault."""
    traceback.print_exception(*error)
    sys.exit(2)`;

const DEVICES = ['cpu', 'cuda', 'mps', 'xpu'];

export interface Script extends Pick<
  Reproducer,
  'call' | 'code' | 'needsKernel' | 'symptom' | 'remarks'
> {
  text: string;
  storages: Storage[];
}

export function scriptFor(subject: Subject): Script {
  const { call, finding, symptom } = subject;
  const { tensors, stored, learned = [] } = call;
  const raises = symptom.kind === 'raises';
  const inputs = inputsOf(call);
  const hasGradOut =
    Boolean(stored.gradOut && !tensors.gradOut?.nonfinite) && !isInForward(symptom);
  const loaded = tensorsOf(subject, hasGradOut ? [...inputs, 'gradOut'] : inputs);
  const nesting = call.variant?.packing ? nestingOf(subject) : { helpers: [], code: [] };
  const how = { inputs, learned: inputs.filter((name) => learned.includes(name)), hasGradOut };
  const remarks = [...remarksOn(subject, hasGradOut), ...loaded.remarks];
  const definitions = [
    EXCEPT_HOOK,
    LOAD,
    ...nesting.helpers,
    definition('attention', inputs, [...nesting.code, ...bodyOf(subject)]),
    ...(raises ? [] : [definition('plain', inputs, plainCall(call))]),
  ];
  const checks = raises
    ? [raisingCheck(symptom, how)]
    : numbersCheck(call, how, limitsOf(subject, loaded.isNarrowed));
  const head = [
    [DOCSTRING, '', ...[...headerComments(subject), ...remarks].flatMap(comment)],
    imports([...definitions, ...checks].join('\n')),
    [`DEVICE = "${deviceOf(call)}"`, `SCALE = ${call.scale}`],
  ];
  const main = [[...settings(subject), ''], loaded.code].flat().join('\n');
  const blocks = [
    head.map((block) => block.join('\n')).join('\n\n'),
    ...definitions,
    ...checks.slice(0, -1),
    [main, ...checks.slice(-1)].join('\n\n'),
  ];
  return {
    text: `${blocks.join('\n\n\n')}\n`,
    storages: loaded.storages,
    call: call.id,
    code: finding?.code,
    needsKernel: needsKernel(call),
    symptom: describeSymptom(symptom),
    remarks,
  };
}

function bodyOf({ call, symptom }: Subject): string[] {
  if (needsKernel(call)) return kernelSlot(call);
  if (call.written) return writtenCall(call, call.written);
  return sdpaCall(call, symptom.kind === 'raises' ? call.dropout : 0);
}

function isInForward(symptom: Symptom): boolean {
  return symptom.kind === 'raises' && symptom.in.startsWith('forward');
}

function deviceOf({ device }: Call): string {
  return DEVICES.find((name) => device.startsWith(name)) ?? 'cpu';
}

function imports(code: string): string[] {
  const needed = (use: string, line: string): string | false => code.includes(use) && line;
  return lines(
    'import json',
    needed('math.inf', 'import math'),
    ['import sys', 'import traceback', 'from pathlib import Path', '', 'import torch'],
    needed('F.scaled', 'import torch.nn.functional as F'),
    needed('sdpa_kernel', 'from torch.nn.attention import SDPBackend, sdpa_kernel'),
    needed('causal_lower_right', 'from torch.nn.attention.bias import causal_lower_right'),
  );
}

function settings({ call, finding }: Subject): string[] {
  return lines(
    'sys.excepthook = give_up',
    'print(f"PyTorch {torch.__version__} on {DEVICE}")',
    'torch.manual_seed(0)',
    call.deterministic === true && 'torch.use_deterministic_algorithms(True)',
    call.reducedMatmul && 'torch.set_float32_matmul_precision("high")',
    // Otherwise the math backend works in float32, and cannot overflow float16 on the way.
    finding?.code === 'half-overflow' &&
      call.backend === 'math' &&
      'torch.backends.cuda.allow_fp16_bf16_reduction_math_sdp(True)',
  );
}

/** The header names no folder, because reproducers are shared publicly. */
function headerComments({ call, finding, symptom }: Subject): string[] {
  const { site, step, backend, traits, process } = call;
  const { torch, pythonVersion, environment } = process;
  const setting = lines(
    torch && `PyTorch ${torch.version}`,
    pythonVersion && `Python ${pythonVersion}`,
    environment?.gpu?.name ?? call.device,
    traits.usesSdpaBackends && backend && `the ${backend} backend`,
  );
  return lines(
    `From ${nameOf(site)}${site.location ? ` at ${shortPlace(site.location)}` : ''}, step ${step}, with ${setting.filter(Boolean).join(', ')}.`,
    describeSymptom(symptom),
    finding && `Attnscope found ${finding.code}: ${finding.message}`,
  );
}

function describeSymptom(symptom: Symptom): string {
  switch (symptom.kind) {
    case 'raises':
      return `In the run it raised ${describeException(symptom.exception)}`;
    case 'nonfinite':
      return `In the run it put NaN or Inf in ${TENSOR_NAMES[symptom.tensor]}, from finite inputs.`;
    case 'wrong':
      return 'In the run its results were finite, but wrong.';
    case 'none':
      return 'No finding names this call, and in the run it did not raise or make a NaN.';
  }
}

function remarksOn({ call, symptom }: Subject, hasGradOut: boolean): string[] {
  const { written, dropout, device, learned = [] } = call;
  const isNumbers = symptom.kind !== 'raises';
  return lines(
    needsKernel(call) &&
      'A capture holds no code, so the script is not complete: call the kernel in its attention().',
    written &&
      'The attention was written by hand. This has the same steps and dtypes, not the code.',
    isNumbers && dropout > 0 && 'Dropout is left out, so that the result can be compared.',
    written?.terms.some(({ how }) => how === 'zero') === true &&
      'A mask on the weights is left out.',
    isNumbers &&
      !hasGradOut &&
      learned.length > 0 &&
      'No finite grad_output was kept, so only the forward pass runs.',
    !device.startsWith(deviceOf(call)) && `It ran on ${device}: set DEVICE to that.`,
  );
}
