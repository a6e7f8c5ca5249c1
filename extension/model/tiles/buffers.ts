export interface NamedBytes {
  name: string;
  bytes: number;
  stage?: number;
}

type BufferTotal = NamedBytes & { copies: number };

/** Each buffer once, with its pipeline stages added up. */
export function byName(buffers: NamedBytes[]): BufferTotal[] {
  const totals = new Map<string, BufferTotal>();
  for (const { name, bytes, stage = 1 } of buffers.filter((each) => each.bytes > 0)) {
    const total = totals.get(name) ?? { name, bytes: 0, copies: 1 };
    totals.set(name, { name, bytes: total.bytes + bytes, copies: Math.max(total.copies, stage) });
  }
  return [...totals.values()];
}
