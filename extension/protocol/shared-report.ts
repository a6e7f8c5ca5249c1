/** What an HTML report carries beside the page's code: gzipped JSON, in base64. */
import type { Pictures } from './pictures';
import type { Content } from './webview-messages';

export interface SharedReport {
  content: Content;
  /** By `pictureKey`. */
  pictures: Record<string, Pictures[keyof Pictures]['picture']>;
}
