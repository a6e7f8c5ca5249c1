/** Lays out text for a terminal. */
import type { Place } from '../protocol/report';

export function formatPlace({ file, line }: Place): string {
  return file && `${file}:${line}`;
}

/** Removes control characters, so that text from a script cannot send terminal commands. */
export function plain(text: string): string {
  return `${text.replace(/[^\P{Cc}\n]/gu, ' ')}\n`;
}

/** Joins blocks of lines with a blank line between them. Empty blocks are left out. */
export function paragraphs(blocks: string[][]): string {
  const filled = blocks.filter((lines) => lines.length > 0);
  return plain(filled.map((lines) => lines.join('\n')).join('\n\n'));
}

/** "train.py:24: ", or nothing where the file is unknown. */
export function placePrefix(place: Place): string {
  return place.file && `${formatPlace(place)}: `;
}

const SITES_LISTED = 12;

/** The lines of the first few sites, then a count of the rest. */
export function listSites<Site>(
  sites: Site[],
  describe: (site: Site) => string | string[],
  indent = '',
): string[] {
  const more = sites.length - SITES_LISTED;
  const lines = sites.slice(0, SITES_LISTED).flatMap(describe);
  return more > 0 ? [...lines, `${indent}and ${more} more, listed by --json`] : lines;
}
