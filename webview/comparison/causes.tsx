import type { JSX } from 'preact';
import { RUN_NAMES } from '../../extension/model/roles';
import type {
  Cause,
  CodeLine,
  FirstDifference,
  FirstModule,
} from '../../extension/protocol/comparison';
import { causesOf, describeProof } from '../../extension/text/comparison';
import { LineLink } from '../links';

interface Props {
  first: FirstDifference;
  /** What to say if there is no cause. */
  noCause: string | undefined;
}

export function Causes({ first, noCause }: Props): JSX.Element {
  const { module, afterwards } = first;
  return (
    <>
      {causesOf(first).map((cause) => (
        <CauseCard cause={cause} />
      ))}
      {(module ?? noCause) && (
        <ModuleCard label="First difference" lead={noCause} module={module} />
      )}
      {afterwards && (
        <ModuleCard label="Past the cause" lead={afterwards.message} module={afterwards.module} />
      )}
    </>
  );
}

function CauseCard({ cause }: { cause: Cause }): JSX.Element {
  return (
    <section
      class={`card cause ${cause.verified ? 'error' : 'warning'}`}
      aria-label={`${cause.code}, line ${cause.line}`}
    >
      <h2>
        {cause.message} <span class="quiet">{cause.code}</span>
      </h2>
      <SideBySide sides={[cause.reference, cause.library ?? cause]} />
      {cause.library && (
        <p class="quiet">
          B calls it from <LineLink place={cause} />.
        </p>
      )}
      <p class="quiet">{describeProof(cause)}</p>
    </section>
  );
}

function ModuleCard({
  label,
  lead,
  module,
}: {
  label: string;
  lead: string | undefined;
  module: FirstModule | undefined;
}): JSX.Element {
  return (
    <section class={`card ${module ? 'warning' : 'note'}`} aria-label={label}>
      <p>
        {lead} {module?.message}
      </p>
      {module && <SideBySide sides={module.sides} />}
    </section>
  );
}

function SideBySide({ sides }: { sides: (CodeLine | null | undefined)[] }): JSX.Element {
  return (
    <div class="side-by-side">
      {sides.map(
        (line, side) =>
          line?.file && (
            <div>
              <div class="quiet">
                <strong>{RUN_NAMES[side]}</strong> <LineLink place={line} /> {line.module}
              </div>
              <code>{line.text}</code>
            </div>
          ),
      )}
    </div>
  );
}
