/** A marked loop, and its body down to the brace that is indented like it. */
const MARKED_LOOP =
  /^( *)for \(var (\w+) = 0u; \2 < (.+); \2\+\+\) \{ \/\/ unrolled\r?\n([^]*?)^\1\}/gm;

/**
 * WGSL has no way to ask for this, and drivers do it only within limits, or never. An array
 * indexed by a variable then costs several times as much.
 */
export function unroll(code: string, source = code): string {
  return code.replace(
    MARKED_LOOP,
    (_, indent: string, name: string, bound: string, body: string) => {
      const inner = unroll(body, source);
      return Array.from(
        { length: evaluate(bound, source) },
        (_, value) => `${indent}{ const ${name} = ${value}u;\n${inner}${indent}}`,
      ).join('\n');
    },
  );
}

/** A bound is a quotient of literals and of the source's constants. */
function evaluate(bound: string, source: string): number {
  const valueOf = (term: string): number => {
    const definition = new RegExp(`^const ${term} = (.+);`, 'm').exec(source);
    return definition ? evaluate(definition[1], source) : Number.parseInt(term);
  };
  return bound
    .split(' / ')
    .map(valueOf)
    .reduce((dividend, divisor) => dividend / divisor);
}
