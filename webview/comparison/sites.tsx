import type { JSX } from 'preact';
import type { RunComparison, SiteName } from '../../extension/protocol/comparison';
import {
  describeExtent,
  describeOutcome,
  describeSite,
  describeUnmatched,
} from '../../extension/text/comparison';
import { LineLink } from '../links';

export function Sites({ comparison }: { comparison: RunComparison }): JSX.Element | null {
  const { sites, unmatched } = comparison;
  if (sites.length + unmatched.length === 0) return null;
  return (
    <table class="sites">
      <thead>
        <tr>
          <th scope="col">Call site</th>
          <th scope="col">First difference</th>
        </tr>
      </thead>
      <tbody>
        {sites.map((pair) => {
          const [a, b] = pair.sides;
          const isSame = a.name === b.name && a.file === b.file && a.line === b.line;
          return (
            <tr>
              <td>
                {!isSame && <Site site={a} run="A" />}
                <Site site={b} run={isSame ? undefined : 'B'} />
              </td>
              <td>
                {describeOutcome(pair)}
                <div class="quiet">{describeExtent(pair)}</div>
              </td>
            </tr>
          );
        })}
        {unmatched.map((each) => (
          <tr>
            <td>
              <Site site={each} run={each.run} />
            </td>
            <td>
              <div class="quiet">{describeUnmatched(each)}</div>
            </td>
          </tr>
        ))}
      </tbody>
    </table>
  );
}

function Site({ site, run }: { site: SiteName; run: string | undefined }): JSX.Element {
  return (
    <div>
      {run && `${run}: `}
      {describeSite(site)} {site.file && <LineLink place={site} />}
    </div>
  );
}
