/** A finding at a glance: its headline, its fix and its proof. The rest is folded. */
import type { JSX } from 'preact';
import type { Finding, Proof } from '../../extension/protocol/report';
import type { FixDiff, PageButton } from '../../extension/protocol/webview-messages';
import { describeWhere, figureValue } from '../../extension/text/summary';
import { Buttons } from '../buttons';
import { DocsLink, LineLink } from '../links';
import { Prose } from '../prose';
import '../toolkit';
import { Diff } from './diff';
import { TrialSummary } from './trial';

interface Props {
  finding: Finding;
  diff: FixDiff | undefined;
  buttons: PageButton[];
  onShow: (finding: Finding) => void;
}

export function FindingCard({ finding, diff, buttons, onShow }: Props): JSX.Element {
  const { code, severity, file, evidence, fix, predicted } = finding;
  const { where, headline } = partsOfTitle(finding);
  const hasPicture =
    (evidence.reach ?? evidence.layout ?? evidence.tiles ?? evidence.call) !== undefined;
  const isTried = fix.trial?.edit !== undefined;
  const brief = diff ? `${diff.title}.` : fix.summary;
  return (
    <div class={`card finding ${severity}`}>
      <h1>
        <Prose text={headline} />
      </h1>
      <header class="quiet">
        <span class="finding-code">
          {code}
          {predicted && ' (predicted)'}
        </span>
        {where && (
          <span>
            {where}
            {evidence.alsoIn && ` and ${evidence.alsoIn.length} more`}
          </span>
        )}
        {file && <LineLink place={finding} />}
        {hasPicture && (
          <vscode-link
            href="#"
            onClick={() => {
              onShow(finding);
            }}
          >
            Show it
          </vscode-link>
        )}
        <DocsLink code={code} />
      </header>
      {!isTried && (
        <p>
          <strong>Fix:</strong> <Prose text={brief} />
        </p>
      )}
      {!isTried && diff && <Diff diff={diff.diff} />}
      {fix.proof && fix.trial?.outcome !== 'passed' && (
        <BeforeAndAfter proof={fix.proof} hasUntriedEdit={diff !== undefined && !isTried} />
      )}
      {fix.trial && <TrialSummary finding={finding} trial={fix.trial} />}
      <Buttons buttons={buttons} />
      <Details finding={finding} isFixShown={!isTried && brief === fix.summary} />
    </div>
  );
}

/** A title is "code in module: headline", where a kernel's may lack the module. */
function partsOfTitle({ title, code }: Finding): { where?: string; headline: string } {
  const rest = title.startsWith(code) ? title.slice(code.length) : title;
  const [, where, headline = rest] = /^(?: predicted)?(?: in (.*?))?: (.*)$/s.exec(rest) ?? [];
  // Not "dQ", nor the name of an argument.
  return {
    where,
    headline: headline.replace(/^[a-z](?=[a-z'-]*[ ,:])(?! )/, (first) => first.toUpperCase()),
  };
}

function BeforeAndAfter({
  proof,
  hasUntriedEdit,
}: {
  proof: Proof;
  hasUntriedEdit: boolean;
}): JSX.Element {
  const { change, measure, before, after } = proof;
  return (
    <p class="proof">
      <strong>Verified</strong> with <Prose text={change} />.{' '}
      <span class="quiet">{measure.replace(/^t(?=he )/, 'T')}:</span>{' '}
      <span class="change">
        <span class="before">{before}</span> <span aria-label="becomes">→</span>{' '}
        <span class="after">{after}</span>
      </span>
      {hasUntriedEdit && <span class="quiet">. The edit itself has not been run.</span>}
    </p>
  );
}

function Details({ finding, isFixShown }: { finding: Finding; isFixShown: boolean }): JSX.Element {
  const { message, related, fix, evidence, predicted } = finding;
  return (
    <details>
      <summary>Why, and the evidence</summary>
      <p>
        <Prose text={message} />
      </p>
      {!isFixShown && (
        <p>
          <strong>Fix:</strong> <Prose text={fix.summary} />
        </p>
      )}
      {related.map((place) => (
        <p class="quiet">
          <LineLink place={place} /> <Prose text={place.message} />
        </p>
      ))}
      {evidence.smallest ? (
        <code class="with-lines">{evidence.smallest.code}</code>
      ) : (
        <p class="quiet">
          {predicted ? 'Predicted for' : 'First seen at'} {describeWhere(evidence)}.
        </p>
      )}
      {evidence.figures.length > 0 && (
        <table>
          {evidence.figures.map((figure) => (
            <tr>
              <td class="number">{figureValue(figure)}</td>
              <td>{figure.label}</td>
              <td class="quiet">{figure.basis}</td>
            </tr>
          ))}
        </table>
      )}
    </details>
  );
}
