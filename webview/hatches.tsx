import type { JSX } from 'preact';

/** The fills `url(#gap)`, `url(#padding)` and `url(#fault)`, which differ in more than colour. */
export function Hatches(): JSX.Element {
  const tile = { width: 5, height: 5, patternUnits: 'userSpaceOnUse' };
  return (
    <svg class="hatches" aria-hidden="true">
      <pattern id="gap" {...tile} patternTransform="rotate(45)">
        <path d="M2.5 0V5" />
      </pattern>
      <pattern id="padding" {...tile}>
        <circle cx="2.5" cy="2.5" r="1" />
      </pattern>
      <pattern id="fault" {...tile} patternTransform="rotate(45)">
        <path d="M2.5 0V5" />
      </pattern>
    </svg>
  );
}

export function Key({ kind, children }: { kind: string; children: string }): JSX.Element {
  return (
    <span class="key">
      <svg width="14" height="12" aria-hidden="true">
        <rect class={kind} x="0.5" y="0.5" width="13" height="11" />
      </svg>
      {children}
    </span>
  );
}
