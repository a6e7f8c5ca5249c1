import { scratchFolder } from '../files';

/** One folder for a whole run of vitest, so that its files share their servers. It ends them too. */
export default function setup(): () => void {
  const { path, remove } = scratchFolder('attnscope-forks-');
  process.env.ATTNSCOPE_FORKS = path;
  return remove;
}
