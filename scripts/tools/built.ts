/** Builds once for this process and those it starts: a second build would take dist/ from under them. */
export async function ensureBuilt(): Promise<void> {
  if (!process.env.ATTNSCOPE_IS_BUILT) await import('../build');
  process.env.ATTNSCOPE_IS_BUILT = '1';
}
