/** Which backends would take a call on a device, which would be picked, and why the others not. */
import type { Gpu } from '../gpus';
import { CPU_ORDER, cudaOrder, isSwitchedOff } from './picking';
import { type Release, releaseOf } from './releases';
import { judge, type Kernel, LIBRARY_NAMES } from './rule';
import { FLASH_ATTN } from './rules/flash-attn';
import { FLASH_ATTN_ROCM } from './rules/flash-attn-rocm';
import { CUDNN } from './rules/torch-cudnn';
import { EFFICIENT } from './rules/torch-efficient';
import { FLASH } from './rules/torch-flash';
import { MATH } from './rules/torch-math';
import { XFORMERS_CUTLASS } from './rules/xformers-cutlass';
import { XFORMERS_FLASH } from './rules/xformers-flash';
import { type Pass, subjectOf } from './subject';
import type { BackendRow, BackendTable, CallForm, PassVerdict, Versions } from './types';

const XFORMERS = [XFORMERS_FLASH, XFORMERS_CUTLASS];
const ON_NVIDIA = [FLASH, EFFICIENT, CUDNN, MATH, FLASH_ATTN, ...XFORMERS];
const ON_AMD = [FLASH, EFFICIENT, MATH, FLASH_ATTN_ROCM, ...XFORMERS];
const MODELLED_ON_AMD = [MATH, FLASH_ATTN_ROCM];

export const KERNELS = [...new Set([...ON_NVIDIA, ...ON_AMD, ...CPU_ORDER])];

const WOULD = {
  takes: 'would take the call',
  refuses: 'would refuse it',
  fails: 'would fail',
  unknown: 'has no sure answer either',
};

/** With `only`, the table has that library's rows alone. */
export function backendTable(
  call: CallForm,
  device: Gpu | 'cpu',
  versions: Versions,
  only?: BackendRow['library'],
): BackendTable {
  const isAmd = device !== 'cpu' && device.capability === undefined;
  const available = device === 'cpu' ? CPU_ORDER : isAmd ? ON_AMD : ON_NVIDIA;
  const kernels = available.filter(({ library }) => library === (only ?? library));
  const isModelled = (kernel: Kernel): boolean => !isAmd || MODELLED_ON_AMD.includes(kernel);
  const subjects = {
    forward: subjectOf(call, device, 'forward'),
    backward: subjectOf(call, device, 'backward'),
  };

  const rows = kernels.map((kernel): BackendRow => {
    const release = releaseFor(kernel, versions);
    const verdictOn = (pass: Pass): PassVerdict =>
      isModelled(kernel)
        ? asUnchecked(judge(kernel, subjects[pass], release.number), release)
        : { state: 'unknown', breaches: [], why: "its kernels for AMD's GPUs are not modelled" };
    const { id, library, name } = kernel;
    return {
      id,
      library,
      name,
      version: release.version,
      forward: verdictOn('forward'),
      backward: verdictOn('backward'),
      isSwitchedOff: isSwitchedOff(call, kernel),
      isPicked: false,
    };
  });

  const ownPass = call.learned.length > 0 ? 'backward' : 'forward';
  const torchOrder =
    device === 'cpu' ? CPU_ORDER : cudaOrder(subjects[ownPass], releaseFor(MATH, versions).number);
  // With dropout or a ragged batch, xformers' backward has to follow its forward.
  const xformersPass = call.dropout > 0 || call.ragged ? 'forward' : ownPass;
  const priorities: [Kernel[], Pass][] = [
    [torchOrder, ownPass],
    [[FLASH_ATTN, FLASH_ATTN_ROCM], ownPass],
    [XFORMERS, xformersPass],
  ];
  for (const [order, pass] of priorities) {
    // A library moves on to the next backend only after a refusal, not after a failure.
    const first = order
      .filter((kernel) => kernels.includes(kernel))
      .map((kernel) => ({ kernel, row: rows[kernels.indexOf(kernel)] }))
      .find(({ row }) => !row.isSwitchedOff && row[pass].state !== 'refuses');
    if (first)
      first.row.isPicked = isModelled(first.kernel) && first.row.version.basis !== 'unknown';
  }
  return { device: subjects.forward.device, rows, notes: notesOn(rows, device) };
}

function releaseFor({ library, checked }: Kernel, versions: Versions): Release {
  const text = versions[library === 'flash-attn' ? 'flashAttn' : library];
  return releaseOf(LIBRARY_NAMES[library], text, checked);
}

function asUnchecked(nearest: PassVerdict, { number, caveat }: Release): PassVerdict {
  if (!caveat) return nearest;
  const reason =
    nearest.state === 'takes' ? undefined : (nearest.why ?? nearest.breaches[0].reason);
  const outcome = [WOULD[nearest.state], reason].filter(Boolean).join(': ');
  return { state: 'unknown', breaches: [], why: `${caveat}; ${number} ${outcome}`, nearest };
}

function notesOn(rows: BackendRow[], device: Gpu | 'cpu'): string[] {
  const notes = rows
    .filter(({ version }) => version.basis === 'assumed')
    .map(
      ({ library, version }) =>
        `${LIBRARY_NAMES[library]} was not loaded, so ${version.text} is assumed.`,
    );
  const capability = device === 'cpu' ? 0 : (device.capability ?? 0);
  const mayRun = (id: string): boolean =>
    rows.some((row) => row.id === id && row.forward.state !== 'refuses');
  if (mayRun('cudnn'))
    notes.push(
      "cuDNN is judged by PyTorch's checks, for the cuDNN of PyPI's build. It has checks of its own.",
    );
  if (capability >= 80 && capability <= 90 && mayRun('xformers-flash'))
    notes.push('xformers may try FlashAttention-3 first, which is not modelled.');
  return [...new Set(notes)];
}
