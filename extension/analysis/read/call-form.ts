/** A captured call as the backends' rules take it. */
import type { Call, CallLayout } from '../../capture/capture';
import { lastOf } from '../../common/layouts';
import type { CallForm } from '../../model/backends/types';
import { findGpu } from '../../model/gpus';
import { lengthsOf, longestOf, type Packing } from '../../model/packing';
import { padded, type TensorLayout } from '../../model/strides';
import type { BackendQuestion } from '../../protocol/layouts';
import { packingsOf } from './layouts';

export function questionOf(call: Call): BackendQuestion {
  const { torch, environment: { flashAttn, xformers, gpu } = {} } = call.process;
  const card = gpu && (findGpu(gpu.name)?.name ?? gpu.target);
  return {
    form: formOf(call),
    versions: { torch: torch?.version, flashAttn, xformers },
    ranOn: call.device.startsWith('cuda') ? (card ?? call.device) : call.device,
  };
}

export function formOf(call: Call): CallForm {
  const { dropout, enabled, deterministic, tensors, traits, layout } = call;
  const { q, k, v, out, gradOut } = tensors;
  const { mask, causal, variant } = maskingOf(call);
  const form: CallForm = {
    causal,
    dropout,
    enabled,
    deterministic,
    variant,
    // Only scaled_dot_product_attention has to be told that heads share keys.
    grouped: traits.usesSdpaBackends ? call.grouped : q.shape.at(-3) !== k.shape.at(-3),
    learned: call.learned?.filter((role) => role !== 'sinks') ?? ['q', 'k', 'v'],
    tensors: { q, k, v, mask, out, gradOut },
  };
  return layout ? withItems(form, layout) : form;
}

/** A mask that the probe measured or built was never passed, so no backend is to refuse it. */
function maskingOf(
  call: Call,
): Pick<CallForm, 'causal' | 'variant'> & { mask?: TensorLayout | undefined } {
  const {
    causal,
    variant,
    declared,
    biasClass,
    layout,
    tensors: { q, mask },
  } = call;
  if (biasClass) {
    return {
      causal: /Causal|Triangular/.test(biasClass),
      variant: { corner: biasClass.includes('BottomRight') ? 'bottom-right' : 'top-left' },
      mask:
        mask && biasClass.includes('TensorBias') ? padded({ ...mask, dtype: q.dtype }) : undefined,
    };
  }
  const takesMore = declared?.takesTensors && !layout?.offsets;
  const isFlagged = declared?.causal && !takesMore && mask?.dtype === 'bool';
  return isFlagged ? { causal: true, variant } : { causal, variant, mask };
}

/** A packed call is stored as one long sample, and a backend sees it as many. */
function withItems(form: CallForm, layout: CallLayout): CallForm {
  const packings = packingsOf(layout);
  const [query, key] = ['q', 'k'].map((side) => packings.find(({ name }) => name === side));
  if (!query || !key) return form;
  const [queries, keys] = [lastOf(query).packing, lastOf(key).packing];
  const shaped = <T extends TensorLayout>(tensor: T, packing: Packing): T => ({
    ...tensor,
    shape: tensor.shape.with(0, packing.starts.length).with(-2, longestOf(packing)),
  });
  const shortest = (packing: Packing): number =>
    lengthsOf(packing).reduce((least, length) => Math.min(least, length));
  const { q, k, v, out, gradOut } = form.tensors;
  const inputs = packings.filter(({ name }) => ['q', 'k', 'v'].includes(name));
  return {
    ...form,
    tensors: {
      q: shaped(q, queries),
      k: shaped(k, keys),
      v: shaped(v, keys),
      out: out && shaped(out, queries),
      gradOut: gradOut && shaped(gradOut, queries),
    },
    ragged: {
      layout: queries.kind,
      isContiguous: inputs.every((each) => lastOf(each).packing.isContiguous ?? true),
      shortest: { query: shortest(queries), key: shortest(keys) },
    },
  };
}
