import type { JSX } from 'preact';

export function Lists({ parts }: { parts: { heading: string; lines: string[] }[] }): JSX.Element {
  return (
    <>
      {parts
        .filter(({ lines }) => lines.length > 0)
        .map(({ heading, lines }) => (
          <>
            <strong>{heading}</strong>
            <ul>
              {lines.map((line) => (
                <li>{line}</li>
              ))}
            </ul>
          </>
        ))}
    </>
  );
}
