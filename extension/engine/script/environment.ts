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

/** The environment for a process, in which a change to null unsets a variable. */
export function withChanges(
  env: NodeJS.ProcessEnv,
  changes: Record<string, string | null>,
): NodeJS.ProcessEnv {
  const entries = Object.entries(layered<string | null | undefined>([env, changes]));
  return Object.fromEntries(entries.map(([name, value]) => [name, value ?? undefined]));
}
