import type { RefObject } from 'preact';
import { useEffect, useLayoutEffect, useRef, useState } from 'preact/hooks';
import type { ToWebview } from '../extension/protocol/webview-messages';
import { type Palette, PALETTES } from './heatmap/colours';
import { listen } from './host';

/** The first render's listener is the one that stays. */
export function useMessages(listener: (message: ToWebview) => void): void {
  useLayoutEffect(() => listen(listener), []);
}

export function useWidth(): [RefObject<HTMLDivElement>, number] {
  const element = useRef<HTMLDivElement>(null);
  const [width, setWidth] = useState(0);
  useLayoutEffect(() => {
    const observer = new ResizeObserver(([entry]) => {
      setWidth(Math.floor(entry.contentRect.width));
    });
    if (element.current) observer.observe(element.current);
    return () => {
      observer.disconnect();
    };
  }, []);
  return [element, width];
}

function currentPalette(): Palette {
  return PALETTES[
    document.body.matches('.vscode-light, .vscode-high-contrast-light') ? 'light' : 'dark'
  ];
}

export function usePalette(): Palette {
  const [palette, setPalette] = useState(currentPalette);
  useEffect(() => {
    const observer = new MutationObserver(() => {
      setPalette(currentPalette());
    });
    observer.observe(document.body, { attributeFilter: ['class'] });
    return () => {
      observer.disconnect();
    };
  }, []);
  return palette;
}
