const wordsOf = (name: string): string => (name.toLowerCase().match(/[a-z\d]+/g) ?? []).join(' ');

/** The name as its vendor writes it. `device` is a slug of it, such as "nvidia-h100-80gb-hbm3". */
export function adapterName(
  { device, description }: Pick<GPUAdapterInfo, 'device' | 'description'>,
  listing: string,
): string {
  const names = [...listing.matchAll(/name: '(.*)'/g)].map(([, name]) => name);
  return names.find((name) => wordsOf(name) === wordsOf(device)) ?? (device || description);
}
