import type { JSX } from 'preact';

const MARKS: Partial<Record<string, string>> = { '+': 'added', '-': 'removed' };
/** These name the file. */
const HEADER_LINES = 2;

/** A unified diff, with line numbers, and without the indentation that a hunk's lines share. */
export function Diff({ diff }: { diff: string }): JSX.Element {
  const body = diff.trimEnd().split('\n').slice(HEADER_LINES).join('\n');
  const rows = body.split(/^(?=@@ )/m).flatMap((hunk) => {
    const [header, ...lines] = hunk
      .trimEnd()
      .split('\n')
      .filter((line) => !line.startsWith('\\'));
    const indents = lines.map((line) => line.slice(1).search(/\S/)).filter((at) => at >= 0);
    let [old, next] = (/-(\d+).* \+(\d+)/.exec(header) ?? []).slice(1).map(Number);
    return lines.map((line) => {
      const [sign, number] = [line[0], line.startsWith('-') ? old : next];
      [old, next] = [old + Number(sign !== '+'), next + Number(sign !== '-')];
      return { sign, number, text: line.slice(1 + Math.min(...indents)) };
    });
  });
  return (
    <div class="diff">
      {rows.map(({ sign, number, text }) => (
        <div class={MARKS[sign]}>
          <span class="gutter">
            {number} {sign}
          </span>
          <span>{text}</span>
        </div>
      ))}
    </div>
  );
}
