/** A watch's charts, for any site. Until one is chosen, they follow the largest scores. */
import type { JSX } from 'preact';
import { describeSite } from '../../extension/text/summary';
import { Dropdown } from '../controls';
import { useKept } from '../kept';
import { History, type SiteProps } from './history';

export function RunCharts(props: SiteProps): JSX.Element {
  const { report } = props;
  const { history } = props.overview;
  const [chosen, setChosen] = useKept<number | undefined>('charted site', undefined);
  const latest = (site: number): number =>
    history[site].findLast(({ largestScore }) => largestScore)?.largestScore ?? 0;
  const sites = report.calls.filter(({ site }) => history.at(site)?.length);
  const highest = sites.map(({ site }) => site).sort((a, b) => latest(b) - latest(a));
  const site = chosen ?? (report.findings.length > 0 ? props.site : highest.at(0)) ?? 0;
  if (!history.at(site)?.length) return <></>;
  return (
    <>
      {sites.length > 1 && (
        <div class="toolbar">
          <Dropdown
            label="By step at"
            value={site}
            options={sites.map((each) => ({
              value: each.site,
              text: `${describeSite(each)}${each.module ? `, line ${each.line}` : ''}`,
            }))}
            onChange={setChosen}
          />
        </div>
      )}
      <History {...props} site={site} showsLatest={report.coverage.stoppedAt === 'running'} />
    </>
  );
}
