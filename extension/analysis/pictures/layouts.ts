import { type CallLayout, type Capture, CaptureError } from '../../capture/capture';
import type { LayoutPicture, LayoutSummary } from '../../protocol/layouts';
import { questionOf } from '../read/call-form';
import { packingsOf } from '../read/layouts';

export function summaryOf(layout: CallLayout): LayoutSummary {
  const { id, site, step, call } = layout;
  return {
    id,
    site: site.id,
    step,
    call: call?.id,
    views: [
      'strides',
      ...(packingsOf(layout).length > 0 ? (['nested'] as const) : []),
      ...(call ? (['backends'] as const) : []),
    ],
  };
}

export function layoutPictureOf({ layouts }: Capture, id: number): LayoutPicture {
  const layout = layouts.at(id);
  if (!layout) throw new CaptureError(`The capture has no layout ${id}.`);
  const { tensors, call } = layout;
  return { tensors, packings: packingsOf(layout), backends: call && questionOf(call) };
}
