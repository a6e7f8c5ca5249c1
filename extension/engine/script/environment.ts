/** Merges environments, and later ones win. On Windows, names are case-insensitive. */
export function layered<Value extends string | null | undefined>(
  layers: Record<string, Value>[],
  platform = process.platform,
): Record<string, Value> {
  const entries = layers.flatMap((layer) => Object.entries(layer));
  return Object.fromEntries(
    entries.map(([name, value]) => [platform === 'win32' ? name.toUpperCase() : name, value]),
  );
}
