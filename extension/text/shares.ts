/** The fraction of sites, shapes, heads and calls whose gradients were compared. */
import { counted, grouped } from '../model/format';
import type { CallSite, SiteCoverage } from '../protocol/report';

export interface Share {
  noun: string;
  compared: number;
  seen: number;
}

/** An error above this passes only where rounding allows it, and could hide a fault. */
export const LARGE_ERROR = 0.1;

function share(noun: string, parts: Omit<Share, 'noun'>[]): Share {
  const sum = (field: 'compared' | 'seen'): number =>
    parts.reduce((total, part) => total + part[field], 0);
  return { noun, compared: sum('compared'), seen: sum('seen') };
}

function hasGradients({ compared }: SiteCoverage): boolean {
  return compared === 'gradients';
}

/** The shares of sites, and of the shapes and heads at the compared sites. */
export function sharesOf(sites: SiteCoverage[]): Share[] {
  const compared = sites.filter(hasGradients);
  // Layers repeat the same shapes, so only the site with the most skipped shapes is counted.
  const shapes = compared
    .flatMap((site) => site.shapes ?? [])
    .sort((a, b) => b.seen - b.compared - (a.seen - a.compared));
  const heads = compared.map(({ headsCompared, headsSeen = headsCompared }) => ({
    compared: headsCompared,
    seen: headsSeen,
  }));
  return [
    { noun: 'site', compared: compared.length, seen: sites.length },
    share('shape', shapes.slice(0, 1)),
    share('head', heads),
  ];
}

export function callShare(sites: SiteCoverage[], calls: CallSite[]): Share {
  return share(
    'call',
    sites.map((site) => {
      const seen = calls[site.site].count;
      return { compared: hasGradients(site) ? Math.min(seen, site.callsCompared) : 0, seen };
    }),
  );
}

/** Such as "8 of 12 shapes", for each share that is not whole. */
export function describeShares(shares: Share[]): string[] {
  return shares
    .filter(({ compared, seen }) => compared < seen)
    .map(({ noun, compared, seen }) => `${grouped(compared)} of ${counted(seen, noun)}`);
}

export const NO_BACKWARD = 'no backward pass reached it';
