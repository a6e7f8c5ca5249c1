/** Attnscope's own kernels on the live adapter. The engine starts only if this is opened. */
import type { JSX } from 'preact';
import { useState } from 'preact/hooks';
import { grouped } from '../../extension/model/format';
import { isInEditor } from '../host';
import { usePicture } from '../pictures';
import { BufferBar } from './buffer-bar';
import { markOf } from './marks';

export function Workgroups(): JSX.Element | null {
  const [isOpen, setIsOpen] = useState(false);
  const { picture, failure, isLoading } = usePicture('workgroups', isOpen ? {} : undefined);
  if (!isInEditor) return null;
  return (
    <details
      class="layout workgroups"
      onToggle={({ currentTarget }) => {
        setIsOpen(currentTarget.open);
      }}
    >
      <summary>Attnscope's own kernels on this machine</summary>
      {isLoading && <vscode-progress-ring aria-label="Asking the adapter" />}
      {failure && <p class="remark">{failure}</p>}
      {picture && (
        <p>
          On {picture.adapter}, a workgroup may have {grouped(picture.limitBytes)} bytes and{' '}
          {grouped(picture.limitThreads)} threads.
        </p>
      )}
      {picture?.tilings.map(({ name, tile, threads, bytes, buffers, fits, isUsed }) => (
        <figure>
          <h2>
            {name}{' '}
            <span class="quiet">
              {tile}×{tile} tiles, {threads} threads, {grouped(bytes)} bytes: {markOf(fits).word}
            </span>{' '}
            {isUsed && <span class="badge">in use</span>}
          </h2>
          {bytes > 0 && (
            <BufferBar
              footprint={{ bytes, low: bytes, high: bytes, buffers }}
              limit={picture.limitBytes}
              owner="The adapter"
            />
          )}
        </figure>
      ))}
    </details>
  );
}
