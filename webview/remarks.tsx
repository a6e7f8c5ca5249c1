import type { JSX } from 'preact';

export function Remarks({ of }: { of: string[] }): JSX.Element {
  return (
    <>
      {of.map((remark) => (
        <p class="remark">{remark}</p>
      ))}
    </>
  );
}
