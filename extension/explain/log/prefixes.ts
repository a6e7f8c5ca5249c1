/** What launchers and loggers put before a line. */

export interface Labelled {
  text: string;
  /** Tells one process's lines from another's. Empty where there is no label. */
  writer: string;
  rank: number | undefined;
}

/** A capture group, if any, is the rank. */
const WRITERS = [
  /\[(?:rank|default) ?(\d+)(?:\/\d+)?\]:?/i, // torch.distributed, torchrun --tee
  /\[\d+,(\d+)\]<std(?:out|err)>:/, // mpirun --tag-output
  /(?:rank)?(\d{1,5}):(?= |$)/, // srun --label
  /[a-z\d][\w.-]{0,60}\d[a-z]?:(?= |$)/, // pdsh, and so DeepSpeed
  /\([\w .=]{0,60}\bpid=\d+[^)]{0,60}\)/, // Ray, vLLM
  /\[pod\/[^\]]{1,200}\]/, // kubectl --prefix
  /[a-z][\w.-]{0,60}[-_]\d+ +\|/, // docker compose
];

const CLOCK = String.raw`\d\d:\d\d:\d\d(?:[.,]\d{1,9})?(?:Z| ?[+-]\d\d:?\d\d| UTC| [AP]M)?`;
const DATE = String.raw`\d{2,4}[-/]\d\d(?:[-/]\d{2,4})?|[A-Z][a-z]{2} +\d\d?`;
/** Where lines were joined, these stand inside the text. */
export const TIMESTAMP = new RegExp(String.raw`\[?\d{4}-\d\d-\d\d[T ]${CLOCK}\]?`, 'g');
const LEVEL = 'DEBUG|INFO|WARNING|WARN|ERROR|CRITICAL';
const NOISE = [
  String.raw`\[?[DIWEF]\d{3,4} ${CLOCK} [^\]]{1,300}\](?: \[\d+/[\d_]+\])?`, // glog
  String.raw`\[?(?:(?:${DATE})[T _])?${CLOCK}\]?(?: [\w.-]{1,60} [\w.-]{1,60}\[\d+\]:| std(?:out|err) [FP]|:)?`,
  String.raw`(?:[-|] )?(?:[\w.]{1,60} - )?\[?(?:${LEVEL})\b\]?(?::[\w.]{1,60}:|:| +[-|](?: [\w.:]{1,80} -)?)?`,
  String.raw`\[[\w./]{1,80}\.py:\d+(?::\w+)?\]`,
  String.raw`E(?=   |$)`, // pytest
  String.raw`[-|](?= )`,
];

const PREFIX = new RegExp(
  String.raw`\s*(?:(${WRITERS.map(({ source }) => source).join('|')})|${NOISE.join('|')})`,
  'iy',
);
const MAX_PREFIXES = 8;

export function labelled(line: string): Labelled {
  const found: Labelled = { text: line, writer: '', rank: undefined };
  for (let count = 0; count < MAX_PREFIXES; count++) {
    PREFIX.lastIndex = 0;
    const match = PREFIX.exec(found.text);
    if (!match) break;
    const [whole, writer = '', ...ranks] = match as (string | undefined)[];
    const rank = ranks.find(Boolean);
    found.text = found.text.slice(whole?.length);
    found.writer += writer;
    // The label nearest to the text is the process's own.
    if (rank) found.rank = Number(rank);
  }
  return found;
}
