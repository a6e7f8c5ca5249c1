import type { Site } from '../capture/capture';
import type { SourceLine } from '../capture/schema';
import type { Place } from '../protocol/report';

export function placeOf(location: SourceLine | undefined): Place {
  return { file: location?.file ?? '', line: location?.line ?? 0 };
}

export function nameOf(site: Site): string {
  return site.module ?? 'scaled_dot_product_attention';
}
